// Gradients of the geometry, alike on every back end.
#pragma once

#include "kernels.h"

namespace pygno {

// The chain rule from one edge to its positions and weight. `sensitivity` and `offset_delta` are
// the derivatives of the loss with respect to its coefficient and its scaled offset.
template <class T, class Add>
PYGNO_SHARED void add_geometry_gradients(const Integral<T>& integral, int64_t i, int64_t j,
                                         Profile profile, T sensitivity, const T* offset_delta,
                                         const double* mean, const Gradients<T>& gradients,
                                         Add add) {
  const Balls& balls = integral.quadrature.balls;
  const double inverse_length = balls.inverse_length();
  const double excess = sensitivity - (mean ? mean[j] : 0), scale = integral.scale[j];
  const double radial = excess * (integral.quadrature.quad_weight[i] * profile.slope * scale);
  add(gradients.quad_weight + i, excess * (profile.value * scale));
  for (int axis = 0; axis < balls.dim; ++axis) {
    const double offset = balls.offset(i, j, axis) * inverse_length;
    const double gradient = (offset_delta[axis] + 2 * radial * offset) * inverse_length;
    add(gradients.source_pos + i * balls.dim + axis, gradient);
    add(gradients.query_pos + j * balls.dim + axis, -gradient);
  }
}

}  // namespace pygno
