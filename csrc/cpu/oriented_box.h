// Boxes along the principal axes of what they hold. Around a piece of a smooth wall such a box is
// thin however the wall is slanted, so a distant point has few boxes that seem equally near.
#pragma once

#include <algorithm>

#include "simplex.h"

namespace pygno {

template <size_t D>
using Matrix = std::array<Point<D>, D>;

template <size_t D>
Matrix<D> identity() {
  Matrix<D> matrix{};
  for (size_t i = 0; i < D; ++i) matrix[i][i] = 1;
  return matrix;
}

// The eigenvectors of a symmetric matrix, as rows, by Jacobi's rotations. They are orthonormal
// after any number of those, and that is all that a box needs to be right.
template <size_t D>
Matrix<D> principal_axes(Matrix<D> moments) {
  Matrix<D> axes = identity<D>();
  for (int sweep = 0; sweep < 4; ++sweep) {
    for (size_t p = 0; p < D; ++p) {
      for (size_t q = p + 1; q < D; ++q) {
        if (!(std::fabs(moments[p][q]) > 1e-9 * std::fabs(moments[p][p] + moments[q][q]))) continue;
        const double gap = (moments[q][q] - moments[p][p]) / (2 * moments[p][q]);
        const double tangent = std::copysign(1 / (std::fabs(gap) + std::sqrt(1 + gap * gap)), gap);
        const double cosine = 1 / std::sqrt(1 + tangent * tangent), sine = tangent * cosine;
        const auto rotate = [=](double& a, double& b) {
          const double first = cosine * a - sine * b;
          b = sine * a + cosine * b;
          a = first;
        };
        for (size_t i = 0; i < D; ++i) rotate(moments[i][p], moments[i][q]);
        for (size_t i = 0; i < D; ++i) rotate(moments[p][i], moments[q][i]);
        for (size_t i = 0; i < D; ++i) rotate(axes[p][i], axes[q][i]);
      }
    }
  }
  return axes;
}

template <size_t D>
struct OrientedBox {
  Matrix<D> axes;
  Point<D> center, half_width;

  const Point<D>& longest_axis() const {
    return axes[std::max_element(half_width.begin(), half_width.end()) - half_width.begin()];
  }

  // The volume with a thin margin, so that flat boxes compare by their areas.
  double bulk() const {
    const double margin = 1e-3 * *std::max_element(std::begin(half_width), std::end(half_width));
    double product = 1;
    for (const double half : half_width) product *= half + margin;
    return product;
  }
};

// The box around the points on which for_each_point(visit) calls visit(const double*).
template <size_t D, class ForEachPoint>
OrientedBox<D> box_along(const Matrix<D>& axes, const Point<D>& one_of_them,
                         ForEachPoint for_each_point) {
  Point<D> low{}, high{};
  for_each_point([&](const double* point) {
    const auto offset = difference(point, one_of_them);
    for (size_t i = 0; i < D; ++i) {
      const double along = dot(offset, axes[i]);
      low[i] = std::min(low[i], along);
      high[i] = std::max(high[i], along);
    }
  });
  OrientedBox<D> box{axes, one_of_them, {}};
  for (size_t i = 0; i < D; ++i) {
    box.center = add_scaled(box.center, (low[i] + high[i]) / 2, axes[i]);
    box.half_width[i] = (high[i] - low[i]) / 2;
  }
  return box;
}

// The smaller of the boxes along the points' principal axes and along the coordinate axes.
template <size_t D, class ForEachPoint>
OrientedBox<D> fit_box(const Point<D>& one_of_them, ForEachPoint for_each_point) {
  double count = 0;
  Point<D> sum{};
  Matrix<D> moments{};
  for_each_point([&](const double* point) {
    const auto offset = difference(point, one_of_them);
    count += 1;
    sum = add_scaled(sum, 1, offset);
    for (size_t i = 0; i < D; ++i) moments[i] = add_scaled(moments[i], offset[i], offset);
  });
  for (size_t i = 0; i < D; ++i) moments[i] = add_scaled(moments[i], -sum[i] / count, sum);

  // Within a square piece of a flat wall the principal axes are arbitrary, and fit badly.
  const auto turned = box_along(principal_axes(moments), one_of_them, for_each_point);
  const auto upright = box_along(identity<D>(), one_of_them, for_each_point);
  return upright.bulk() < turned.bulk() ? upright : turned;
}

}  // namespace pygno
