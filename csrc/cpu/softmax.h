// The weighted online softmax.
//
// Scores are in base 2, and a coefficient is a mantissa times a power of 2 that joins the score.
// So float32 copes with coefficients far below its range, and no logarithm is taken.
#pragma once

#include <cstring>

#include "kernels.h"

namespace pygno {

constexpr double ln_2 = 0.69314718055994530942;

template <class T>
struct Coefficient {
  T mantissa = 0, exponent = -T(INFINITY);

  // As frexp, but without calls or branches, so that it vectorises.
  static Coefficient of(double coefficient) {
    uint64_t bits;
    std::memcpy(&bits, &coefficient, sizeof bits);
    const int biased = static_cast<int>(bits >> 52) & 0x7ff;
    bits = (uint64_t{2046} << 52) - (bits & uint64_t{0x7ff} << 52);
    double inverse;
    std::memcpy(&inverse, &bits, sizeof bits);
    const T counts = static_cast<T>(biased > 0), offset = biased > 0 ? -1023 : -T(INFINITY);
    return {counts * static_cast<T>(coefficient * inverse), static_cast<T>(biased) + offset};
  }
};

// The power of 2 that multiplies an edge's mantissa, for scalars or vectors. Only the rounding of
// huge scores could make it exceed 1.
template <class V, class T>
V shifted_score(V score, V exponent, T shift) {
  const V power = score + (exponent - shift), most = V{} + 1;
  return power > most ? most : power;
}

// The shift for some edges, from the largest of their scores with their exponents.
template <class T>
T shift_for(T largest) {
  return largest == -T(INFINITY) ? 0 : std::rint(largest);
}

// The mean over two sets of edges is `kept` times the first's mean plus `added` times the second's
// sum, the one that goes with its total.
template <class T>
struct Merger {
  Normalizer<T> normalizer;
  T kept, added;
};

template <class T>
Merger<T> merge(Normalizer<T> a, Normalizer<T> b) {
  if (b.total == 0) return {a, 1, 0};
  if (a.total == 0) return {b, 0, 1 / b.total};
  const T shift = a.shift > b.shift ? a.shift : b.shift;
  const T first = a.total * std::exp2(a.shift - shift), factor = std::exp2(b.shift - shift);
  const T total = first + b.total * factor;
  return {{shift, total}, first / total, factor / total};
}

// An edge's share of its row, divided by its coefficient. Where that is zero nothing bounds the
// score, so it is capped as in pygno/ops/attention/local.py.
template <class T>
double share_per_weight(T score, T mantissa, T exponent, Normalizer<T> row) {
  if (row.total == 0) return 0;
  if (mantissa != 0) {
    return std::exp2(double{shifted_score(score, exponent, row.shift)} - exponent) / row.total;
  }
  return std::fmin(std::exp2(double{score} - row.shift) / row.total, 0x1p80);
}

}  // namespace pygno
