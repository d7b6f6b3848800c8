// The point of one simplex that is nearest to a given point. pygno/mesh/nearest/tree.py has the
// same steps in torch.
#pragma once

#include <array>
#include <cfloat>
#include <cmath>

namespace pygno {

template <size_t D>
using Point = std::array<double, D>;

template <size_t D>
double dot(const Point<D>& a, const Point<D>& b) {
  double sum = 0;
  for (size_t i = 0; i < D; ++i) sum += a[i] * b[i];
  return sum;
}

// a + factor * b
template <size_t D>
Point<D> add_scaled(Point<D> a, double factor, const Point<D>& b) {
  for (size_t i = 0; i < D; ++i) a[i] += factor * b[i];
  return a;
}

template <size_t D>
Point<D> difference(const double* a, const Point<D>& b) {
  Point<D> result;
  for (size_t i = 0; i < D; ++i) result[i] = a[i] - b[i];
  return result;
}

// The barycentric coordinates of the origin's projection, by Gram and Schmidt. A corner that adds
// no height to those before it gets zero.
template <size_t D, size_t K>
std::array<double, K> project_origin(const std::array<Point<D>, K>& corners) {
  std::array<Point<D>, K> edge, height;
  std::array<double, K> inverse_square, barycentric;
  for (size_t i = 1; i < K; ++i) {
    height[i] = edge[i] = add_scaled(corners[i], -1, corners[0]);
    for (size_t j = 1; j < i; ++j) {
      height[i] = add_scaled(height[i], -dot(height[i], height[j]) * inverse_square[j], height[j]);
    }
    const double square = dot(height[i], height[i]);
    inverse_square[i] = i <= D && square > DBL_MIN ? 1 / square : 0;
  }
  Point<D> offset = corners[0];
  barycentric[0] = 1;
  for (size_t i = K - 1; i > 0; --i) {
    barycentric[i] = -dot(offset, height[i]) * inverse_square[i];
    barycentric[0] -= barycentric[i];
    offset = add_scaled(offset, barycentric[i], edge[i]);
  }
  return barycentric;
}

template <size_t K>
struct NearestPoint {
  double squared_distance = INFINITY;
  std::array<double, K> barycentric{1};
};

// If the projection is outside, the nearest point lies on a side opposite a negative coordinate.
template <size_t D, size_t K>
NearestPoint<K> nearest_to_origin(const std::array<Point<D>, K>& corners) {
  const auto projection = project_origin(corners);
  NearestPoint<K> best;
  if constexpr (K > 1) {
    bool is_inside = true;
    for (size_t opposite = 0; opposite < K; ++opposite) {
      if (projection[opposite] >= 0) continue;
      is_inside = false;
      std::array<Point<D>, K - 1> side;
      for (size_t i = 0; i < K - 1; ++i) side[i] = corners[i + (i >= opposite)];
      const auto found = nearest_to_origin(side);
      if (found.squared_distance >= best.squared_distance) continue;
      best = {found.squared_distance, {}};
      for (size_t i = 0; i < K - 1; ++i)
        best.barycentric[i + (i >= opposite)] = found.barycentric[i];
    }
    if (!is_inside) return best;
  }
  Point<D> point{};
  for (size_t i = 0; i < K; ++i) point = add_scaled(point, projection[i], corners[i]);
  return {dot(point, point), projection};
}

}  // namespace pygno
