// Gradients of the geometry, alike on every back end.
#pragma once

#include "kernels.h"

namespace pygno {

// The chain rule from one edge to its positions and weight. The loss has the derivative
// `sensitivity * scale` in its unscaled coefficient, and offset_delta(axis) in its scaled offset.
template <class Delta, class Arrays, class Add>
PYGNO_SHARED void pull_back_edge(const Quadrature& quadrature, int64_t i, int64_t j,
                                 Profile profile, double sensitivity, double scale,
                                 Delta offset_delta, const Arrays& gradients, Add add) {
  const Balls& balls = quadrature.balls;
  const double inverse_length = balls.inverse_length();
  const double radial = sensitivity * (quadrature.quad_weight[i] * profile.slope * scale);
  add(gradients.quad_weight + i, sensitivity * (profile.value * scale));
  for (int axis = 0; axis < balls.dim; ++axis) {
    const double offset = balls.offset(i, j, axis) * inverse_length;
    const double gradient = (offset_delta(axis) + 2 * radial * offset) * inverse_length;
    add(gradients.source_pos + i * balls.dim + axis, gradient);
    add(gradients.query_pos + j * balls.dim + axis, -gradient);
  }
}

// The same for an integral, whose `sensitivity` is to the scaled coefficient alone.
template <class T, class Add>
PYGNO_SHARED void add_geometry_gradients(const Integral<T>& integral, int64_t i, int64_t j,
                                         Profile profile, T sensitivity, const T* offset_delta,
                                         const double* mean, const Gradients<T>& gradients,
                                         Add add) {
  pull_back_edge(
      integral.quadrature, i, j, profile, sensitivity - (mean ? mean[j] : 0), integral.scale[j],
      [=](int axis) { return offset_delta[axis]; }, gradients, add);
}

}  // namespace pygno
