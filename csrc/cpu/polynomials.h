// The functions beneath GELU and the softmax, to the rounding of T. fit_gelu.py fits them.
#pragma once

#include <array>
#include <limits>

#include "simd.h"

namespace pygno {

// Highest power first. `power` is 2^x for |x| <= 1/2. The quotient of the other two is
// Phi(-a) * exp(a^2 / 2), for 0 <= a <= 10.
template <class T>
struct Fits;

template <>
struct Fits<float> {
  static constexpr float power[] = {0.00132763858f, 0.00967556574f, 0.0555071376f,
                                    0.240221193f,   0.693146967f,   1.00000007f};
  static constexpr float numerator[] = {-0.00156679556f, 0.422742553f, 2.24288256f, 5.95974922f};
  static constexpr float denominator[] = {1, 6.05267767f, 13.9961832f, 11.9194979f};
};

template <>
struct Fits<double> {
  static constexpr double power[] = {
      4.4352730519399697e-10, 7.074109125814948e-09,  1.0178198118820908e-07,
      1.3215433070086694e-06, 1.5252733489669595e-05, 0.00015403530462552114,
      0.0013333558146790352,  0.009618129107588306,   0.05550410866481992,
      0.24022650695910155,    0.6931471805599453,     1.0};
  static constexpr double numerator[] = {
      -1.0734823493489236e-06, 0.39899149335953904, 8.189377184500056, 76.74093494618035,
      419.0661252786522,       1420.5525979755535,  2869.474936994017, 2953.3709995476606};
  static constexpr double denominator[] = {1,
                                           20.53049671128454,
                                           193.32028936353225,
                                           1071.411640070339,
                                           3747.4522920192016,
                                           8227.102442977182,
                                           10451.84811971207,
                                           5906.741999095321};
};

// The functions below take several vectors and go step by step through all of them, because the
// chain of dependent operations for one alone would leave the processor waiting.
constexpr int interleaved = 4;

template <class T, size_t Count = interleaved>
using Rows = std::array<Vec<T>, Count>;

template <class T, size_t Count, int Terms>
[[gnu::always_inline]] inline Rows<T, Count> polynomial(const T (&coefficient)[Terms],
                                                        const Rows<T, Count>& x) {
  Rows<T, Count> sum;
  sum.fill(splat(coefficient[0]));
#pragma GCC unroll 16
  for (int k = 1; k < Terms; ++k) {
    for (size_t r = 0; r < Count; ++r) sum[r] = sum[r] * x[r] + coefficient[k];
  }
  return sum;
}

// 2^x, where that is a normal number.
template <class T, size_t Count>
[[gnu::always_inline]] inline Rows<T, Count> power_of_two(const Rows<T, Count>& x) {
  Rows<T, Count> shifted, fraction;
  for (size_t r = 0; r < Count; ++r) {
    shifted[r] = x[r] + rounder<T>;
    fraction[r] = x[r] - (shifted[r] - rounder<T>);
  }
  Rows<T, Count> power = polynomial(Fits<T>::power, fraction);
  for (size_t r = 0; r < Count; ++r) {
    const Bits<T> exponent = Bits<T>(shifted[r]) << (std::numeric_limits<T>::digits - 1);
    power[r] = Vec<T>(Bits<T>(power[r]) + exponent);
  }
  return power;
}

}  // namespace pygno
