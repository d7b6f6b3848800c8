// GELU, x * Phi(x), and its slope, to the rounding of T.
#pragma once

#include "gelu_table.h"
#include "matrix.h"
#include "polynomials.h"

namespace pygno {

// Activates the first vector of `Count` rows in place, and may write their slopes.
// Returns the normal density there, of which the higher derivatives are multiples.
template <bool KeepSlopes, int Count = interleaved, class T>
[[gnu::always_inline]] inline Rows<T, Count> gelu(View<T> values, View<T> slopes) {
  constexpr T half_log2_e = 0.72134752044448170368, density_at_zero = 0.39894228040143267794;
  const Vec<T> zero{}, limit = splat<T>(10);
  Rows<T, Count> x, a, exponent, density;
  for (int r = 0; r < Count; ++r) {
    x[r] = load(values[r]);
    a[r] = smaller(magnitude<T>(x[r]), limit);
    exponent[r] = -half_log2_e * a[r] * a[r];
  }
  const auto numerator = polynomial(Fits<T>::numerator, a);
  const auto denominator = polynomial(Fits<T>::denominator, a);
  const auto gaussian = power_of_two<T>(exponent);
#pragma GCC unroll 4
  for (int r = 0; r < Count; ++r) {
    const Vec<T> tail = gaussian[r] * (numerator[r] / denominator[r]);
    density[r] = density_at_zero * gaussian[r];
    const Vec<T> left_slope = tail - a[r] * density[r];
    store(values[r], larger(zero, x[r]) - a[r] * tail);
    if (KeepSlopes) store(slopes[r], by_sign<T>(x[r], left_slope, T{1} - left_slope));
  }
  return density;
}

// The same on `interleaved` rows, for callers that need no density. gelu_table.h may have a
// quicker form.
template <bool KeepSlopes, class T>
[[gnu::always_inline]] inline void gelu_alone(View<T> values, View<T> slopes) {
  constexpr int count = vector_registers / 8;  // More would not stay in the registers.
#pragma GCC unroll 1
  for (int r = 0; r < interleaved; r += count) gelu<KeepSlopes, count>(values.at(r), slopes.at(r));
}

}  // namespace pygno
