// The edges of one query that lie inside its ball, with loops over the axes unrolled.
#pragma once

#include <type_traits>

#include "kernels.h"

namespace pygno {

// Beyond this share of the squared radius, the rounding of a distance may decide.
constexpr double surely_inside = 1 - 1e-12;

// Calls task(Dim): 2 or 3 for so many open axes, and otherwise 0.
template <class Task>
[[gnu::always_inline]] inline void with_dim(const Balls& balls, Task task) {
  if (!balls.period && balls.dim == 2) return task(std::integral_constant<int, 2>());
  if (!balls.period && balls.dim == 3) return task(std::integral_constant<int, 3>());
  task(std::integral_constant<int, 0>());
}

template <int Dim>
class Ball {
 public:
  Ball(const Quadrature& quadrature, int64_t query)
      : balls_(quadrature.balls),
        query_(query),
        inverse_length_(balls_.inverse_length()),
        sure_(surely_inside * balls_.radius * balls_.radius) {
    for (int axis = 0; axis < Dim; ++axis) centre_[axis] = balls_.query_pos[query * Dim + axis];
  }

  // Calls put(axis, scaled offset), and says whether the source is inside. If so, `q` is the square
  // of its scaled distance.
  template <class Put>
  [[gnu::always_inline]] bool measure(int64_t source, double& q, Put put) const {
    double squared = 0;
    for (int axis = 0; axis < (Dim ? Dim : balls_.dim); ++axis) {
      const double offset = Dim ? balls_.source_pos[source * Dim + axis] - centre_[axis]
                                : balls_.offset(source, query_, axis);
      squared += offset * offset;
      put(axis, offset * inverse_length_);
    }
    if (squared > sure_) [[unlikely]] {
      squared = balls_.squared_distance(source, query_);
      if (!balls_.contains(squared)) return false;
    }
    q = squared * inverse_length_ * inverse_length_;
    return true;
  }

 private:
  const Balls balls_;
  const int64_t query_;
  const double inverse_length_, sure_;
  double centre_[Dim + 1];
};

}  // namespace pygno
