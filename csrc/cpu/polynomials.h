// The functions beneath GELU and the softmax, to the rounding of T. fit_gelu.py fits them.
#pragma once

#include <array>
#include <limits>

#include "simd.h"

namespace pygno {

// Highest power first. `power` is 2^x for |x| <= 1/2. `tail` is Phi(-a) * exp(a^2 / 2) as a
// function of 1 / (1 + a / 4), for 0 <= a <= 10.
template <class T>
struct Fits;

template <>
struct Fits<float> {
  static constexpr float power[] = {0.00132763858f, 0.00967556574f, 0.0555071376f,
                                    0.240221193f,   0.693146967f,   1.00000007f};
  static constexpr float tail[] = {-0.171479263f, 0.957384609f, -1.33197044f,  1.29180527f,
                                   -0.480903559f, 0.251997808f, -0.0168344052f};
};

template <>
struct Fits<double> {
  static constexpr double power[] = {
      4.4352730519399697e-10, 7.074109125814948e-09,  1.0178198118820908e-07,
      1.3215433070086694e-06, 1.5252733489669595e-05, 0.00015403530462552114,
      0.0013333558146790352,  0.009618129107588306,   0.05550410866481992,
      0.24022650695910155,    0.6931471805599453,     1.0};
  static constexpr double tail[] = {
      0.0022135994459659375, -0.03053447298852533, 0.19046362532639338, -0.7069576921945406,
      1.7287657368023859,    -2.9242464112006368,  3.542212334995898,   -3.2133467987723803,
      2.253098334290964,     -1.1416423955209836,  0.5450039501841597,  -0.0663159299440927,
      0.12643142092445275,   0.09465690132969559,  0.10021924775502618, -2.1450433781991138e-05};
};

// The functions below take several vectors and go step by step through all of them, because the
// chain of dependent operations for one alone would leave the processor waiting.
constexpr int interleaved = 4;

template <class T>
using Rows = std::array<Vec<T>, interleaved>;

template <class T, int Terms>
[[gnu::always_inline]] inline Rows<T> polynomial(const T (&coefficient)[Terms], const Rows<T>& x) {
  Rows<T> sum;
  sum.fill(splat(coefficient[0]));
#pragma GCC unroll 16
  for (int k = 1; k < Terms; ++k) {
    for (int r = 0; r < interleaved; ++r) sum[r] = sum[r] * x[r] + coefficient[k];
  }
  return sum;
}

// 2^x, where that is a normal number.
template <class T>
[[gnu::always_inline]] inline Rows<T> power_of_two(const Rows<T>& x) {
  Rows<T> shifted, fraction;
  for (int r = 0; r < interleaved; ++r) {
    shifted[r] = x[r] + rounder<T>;
    fraction[r] = x[r] - (shifted[r] - rounder<T>);
  }
  Rows<T> power = polynomial(Fits<T>::power, fraction);
  for (int r = 0; r < interleaved; ++r) {
    const Bits<T> exponent = Bits<T>(shifted[r]) << (std::numeric_limits<T>::digits - 1);
    power[r] = Vec<T>(Bits<T>(power[r]) + exponent);
  }
  return power;
}

}  // namespace pygno
