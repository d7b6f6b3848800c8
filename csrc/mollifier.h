// Mollifiers, as functions of q = (distance / radius)^2 for q <= 1. They are float64, so that tiny
// coefficients do not underflow.
#pragma once

#include "geometry.h"

namespace pygno {

struct Profile {
  double value, slope;
};

// See pygno/ops/integral/mollifiers.py, whose order the kinds follow.
struct Mollifier {
  enum Kind { none, bump, octic, quartic, cosine, piecewise };
  static constexpr int pieces = 64, degree = 7;

  Kind kind;
  const double* table;  // if piecewise: [pieces, degree + 1], each with its constant first

  // Also gives the second derivative, if there is a place for it.
  PYGNO_SHARED Profile operator()(double q, double* curvature = nullptr) const {
    constexpr double pi = 3.14159265358979323846;
    const double gap = 1 - q;
    const auto result = [=](double value, double slope, double second) {
      if (curvature) *curvature = second;
      return Profile{value, slope};
    };
    if (kind == none) return result(1, 0, 0);
    if (gap <= 0) return result(0, 0, 0);
    switch (kind) {
      case bump: {
        const double value = gap > 0.002 ? std::exp(1 - 1 / gap) : 0, rate = 1 / (gap * gap);
        return result(value, -value * rate, value * rate * (rate - 2 / gap));
      }
      case octic:
        return result(gap * gap * gap * (1 + 3 * q), -12 * q * gap * gap, 12 * gap * (2 * q - gap));
      case quartic:
        return result(gap * gap, -2 * gap, 2);
      case cosine: {
        const double angle = pi / 2 * std::sqrt(q), root = std::cos(angle);
        const double slope = -pi * pi / 4 * root * (angle == 0 ? 1 : std::sin(angle) / angle);
        return result(root * root, slope, from_distance(q, slope, pi * pi * (0.5 - root * root)));
      }
      default: {
        if (q < centre) return result(table[0], table[2] * pieces * pieces, 0);
        const double t = std::sqrt(q), piece = std::fmin(std::floor(t * pieces), pieces - 1.0);
        const double* coefficient = table + static_cast<int>(piece) * (degree + 1);
        const double u = t * pieces - piece;
        double value = 0, first = 0, second = 0;
        for (int k = degree; k >= 0; --k) {
          second = second * u + 2 * first;
          first = first * u + value;
          value = value * u + coefficient[k];
        }
        if (value < 0) return result(0, 0, 0);
        const double slope = first * pieces / (2 * t);
        return result(value, slope, from_distance(q, slope, second * pieces * pieces));
      }
    }
  }

 private:
  static constexpr double centre = 1e-30;

  // The second derivative in q from that in t. It only ever multiplies squares of the offset, so
  // its cancellation near the centre does no harm.
  PYGNO_SHARED static double from_distance(double q, double slope, double second) {
    return q < centre ? 0 : (second - 2 * slope) / (4 * q);
  }
};

}  // namespace pygno
