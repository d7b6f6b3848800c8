// GELU, x * Phi(x), and its slope, to the rounding of T.
#pragma once

#include "gelu_table.h"
#include "matrix.h"
#include "polynomials.h"

namespace pygno {

// Activates the first vector of `interleaved` rows in place, and may write their slopes.
// Returns the normal density there, of which the higher derivatives are multiples.
template <bool KeepSlopes, class T>
[[gnu::always_inline]] inline Rows<T> gelu(View<T> values, View<T> slopes) {
  constexpr T half_log2_e = 0.72134752044448170368, density_at_zero = 0.39894228040143267794;
  const Vec<T> zero{}, limit = splat<T>(10);
  Rows<T> a, exponent, t;
  for (int r = 0; r < interleaved; ++r) {
    a[r] = smaller(magnitude<T>(load(values[r])), limit);
    exponent[r] = -half_log2_e * a[r] * a[r];
    t[r] = T{4} / (T{4} + a[r]);
  }
  const Rows<T> gaussian = power_of_two<T>(exponent), ratio = polynomial(Fits<T>::tail, t);
  Rows<T> density;
#pragma GCC unroll 4
  for (int r = 0; r < interleaved; ++r) {
    const Vec<T> x = load(values[r]), tail = gaussian[r] * ratio[r];
    density[r] = density_at_zero * gaussian[r];
    const Vec<T> left_slope = tail - a[r] * density[r];
    store(values[r], larger(zero, x) - a[r] * tail);
    if (KeepSlopes) store(slopes[r], x < zero ? left_slope : T{1} - left_slope);
  }
  return density;
}

// For callers that need no density, of which gelu_table.h may have a quicker form.
template <bool KeepSlopes, class T>
[[gnu::always_inline]] inline void gelu_alone(View<T> values, View<T> slopes) {
  gelu<KeepSlopes>(values, slopes);
}

}  // namespace pygno
