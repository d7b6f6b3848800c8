// GELU in float32 by pieces, for processors that look up 16 numbers in one instruction. It takes
// half the multiplications of gelu.h, and is as accurate.
#pragma once

#include "matrix.h"
#include "polynomials.h"

namespace pygno {

#if defined(__AVX512F__)

// Phi(-a) at a = (k + u) / pieces_per_unit, for |u| <= 1/2, is the polynomial in u of column k,
// highest power first. The last column is zero. fit_gelu.py fits them.
constexpr float pieces_per_unit = 2.5625;
alignas(vector_bytes) constexpr float tail_pieces[6][16] = {
    {-8.73785029e-05f, -5.68224168e-05f, 6.68801204e-06f, 5.01936483e-05f, 5.00655369e-05f,
     2.39011515e-05f, -1.52099858e-07f, -9.88506417e-06f, -9.04475291e-06f, -5.12631959e-06f,
     -2.14903707e-06f, -7.07113941e-07f, -1.87854525e-07f, -4.09476755e-08f, -7.39852801e-09f},
    {-2.4669248e-06f, -0.000392747839f, -0.000525647309f, -0.000368879933f, -0.000101689351f,
     8.82187378e-05f, 0.000143161858f, 0.000112382317f, 6.23740125e-05f, 2.67885662e-05f,
     9.24212873e-06f, 2.61208129e-06f, 6.11932023e-07f, 1.19747966e-07f, 1.96794279e-08f},
    {0.0039523798f, 0.00310348324f, 0.00113866886f, -0.00073794811f, -0.00167870696f,
     -0.00165310886f, -0.001142325f, -0.000612020784f, -0.000264351722f, -9.38833618e-05f,
     -2.77307972e-05f, -6.86247586e-06f, -1.42990655e-06f, -2.51760582e-07f, -3.75547309e-08f},
    {-1.22306091e-07f, 0.0109849796f, 0.0174833909f, 0.0179217197f, 0.0140230758f, 0.00883358531f,
     0.004587295f, 0.00198880211f, 0.000725296093f, 0.000223581723f, 5.8450838e-05f,
     1.29897153e-05f, 2.45817705e-06f, 3.96640729e-07f, 5.46245573e-08f},
    {-0.155684784f, -0.144270182f, -0.114806995f, -0.0784551352f, -0.0460400358f, -0.0232012328f,
     -0.0100403177f, -0.00373116671f, -0.00119070022f, -0.000326302688f, -7.6789016e-05f,
     -1.55180696e-05f, -2.6930004e-06f, -4.01324201e-07f, -5.13587857e-08f},
    {0.5f, 0.348178089f, 0.217551872f, 0.120853297f, 0.0592647791f, 0.0255155247f, 0.00960419606f,
     0.00315036345f, 0.000898271857f, 0.00022219625f, 4.76048081e-05f, 8.82218865e-06f,
     1.4126208e-06f, 1.95239309e-07f, 2.32702035e-08f}};

// As gelu, without the density.
template <bool KeepSlopes>
[[gnu::always_inline]] inline void gelu_alone(View<float> values, View<float> slopes) {
  const Vec<float> zero{}, scale = splat(pieces_per_unit);
#pragma GCC unroll 4
  for (int r = 0; r < interleaved; ++r) {
    const Vec<float> x = load(values[r]), a = smaller(magnitude<float>(x), splat(6.0f));
    // Fused by hand: the gradients of the geometry cancel only if both passes round alike.
    const Vec<float> piece = _mm512_fmadd_ps(a, scale, splat(rounder<float>));
    const Vec<float> u = _mm512_fmsub_ps(a, scale, piece - rounder<float>);
    const auto coefficient = [&](int k) -> Vec<float> {
      return _mm512_maskz_permutexvar_ps(0xffff, __m512i(piece), load(tail_pieces[k]));
    };
    Vec<float> derivative = coefficient(0), tail = derivative * u + coefficient(1);
#pragma GCC unroll 4
    for (int k = 2; k < 6; ++k) {
      derivative = derivative * u + tail;
      tail = tail * u + coefficient(k);
    }
    const Vec<float> left_slope = tail + a * scale * derivative;
    store(values[r], larger(zero, x) - a * tail);
    if (KeepSlopes) store(slopes[r], x < zero ? left_slope : 1.0f - left_slope);
  }
}

#endif

}  // namespace pygno
