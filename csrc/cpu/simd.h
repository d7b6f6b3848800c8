// Vectors as wide as the instruction set that this module is compiled for.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace pygno {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32, vector_registers = 16;
#elif defined(__aarch64__)
constexpr int vector_bytes = 16, vector_registers = 32;
#else
constexpr int vector_bytes = 16, vector_registers = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(vector_bytes)));
  // Unlike a memcpy, an access through this type is known to touch only values of type T.
  typedef T unaligned __attribute__((vector_size(vector_bytes), aligned(sizeof(T))));
};

template <class T>
using Vec = typename VectorOf<T>::type;

// Unsigned integers with the bits of a Vec<T>.
template <class T>
using Bits = Vec<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

template <class T>
constexpr int lanes = vector_bytes / sizeof(T);

template <class T>
constexpr int64_t padded(int64_t size) {
  return (size + lanes<T> - 1) / lanes<T> * lanes<T>;
}

template <class T>
inline Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
inline Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(from);
}

template <class T>
inline void store(T* to, Vec<T> v) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(to) = v;
}

#if defined(__AVX2__) && !defined(__AVX512F__)
inline __m256i first_words(int64_t count) {
  return __m256i(Vec<int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count));
}
#endif

// Reads at most `count` elements. The other lanes are zero.
template <class T>
inline Vec<T> load(const T* from, int64_t count) {
  if (count >= lanes<T>) return load(from);
#if defined(__AVX512F__)
  return Vec<T>(_mm512_maskz_loadu_epi32((1u << count * sizeof(T) / 4) - 1, from));
#elif defined(__AVX2__)
  return Vec<T>(
      _mm256_maskload_ps(reinterpret_cast<const float*>(from), first_words(count * sizeof(T) / 4)));
#else
  Vec<T> v{};
  for (int lane = 0; lane < lanes<T>; ++lane) v[lane] = lane < count ? from[lane] : 0;
  return v;
#endif
}

// Writes at most `count` elements.
template <class T>
inline void store(T* to, Vec<T> v, int64_t count) {
  if (count >= lanes<T>) return store(to, v);
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, (1u << count * sizeof(T) / 4) - 1, __m512i(v));
#elif defined(__AVX2__)
  // In pieces of 16, 8 and 4 bytes, because AMD's processors are slow at masked stores.
  const int64_t bytes = count * sizeof(T);
  char* next = reinterpret_cast<char*>(to);
  __m128i rest = _mm256_castsi256_si128(__m256i(v));
  if (bytes & 16) {
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(next), rest);
    rest = _mm256_extracti128_si256(__m256i(v), 1), next += 16;
  }
  if (bytes & 8) {
    std::memcpy(next, &rest, 8);
    rest = _mm_unpackhi_epi64(rest, rest), next += 8;
  }
  if (bytes & 4) std::memcpy(next, &rest, 4);
#else
  for (int lane = 0; lane < lanes<T>; ++lane) {
    if (lane < count) to[lane] = v[lane];
  }
#endif
}

// Adds to at most `count` elements.
template <class T>
inline void add_to(T* to, Vec<T> v, int64_t count) {
  store(to, load(to, count) + v, count);
}

// Starts to bring `size` elements into the L2 cache. Callers must be inlined as well, because GCC
// drops calls to a function that only prefetches.
template <class T>
[[gnu::always_inline]] inline void prefetch(const T* from, int64_t size) {
  for (int64_t c = 0; c < size; c += 64 / sizeof(T)) __builtin_prefetch(from + c, 0, 2);
}

// to += factor * from, over `size` elements.
template <class T>
inline void add_scaled(T* to, T factor, const T* from, int64_t size) {
  for (int64_t c = 0; c < size; c += lanes<T>) {
    add_to(to + c, factor * load(from + c, size - c), size - c);
  }
}

template <class T>
inline T sum_lanes(Vec<T> v) {
  T part[lanes<T>];
  store(part, v);
#pragma GCC unroll 4
  for (int half = lanes<T> / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) part[lane] += part[lane + half];
  }
  return part[0];
}

// The vector whose lane k is value(k).
template <class T, class Value>
[[gnu::always_inline]] inline Vec<T> each_lane(const Value& value) {
  return [&]<size_t... Lane>(std::index_sequence<Lane...>) {
    return Vec<T>{value(Lane)...};
  }(std::make_index_sequence<lanes<T>>());
}

template <class T>
inline Vec<T> magnitude(Vec<T> v) {
  return Vec<T>(Bits<T>(v) & ~Bits<T>(-Vec<T>{}));
}

// a < b ? a : b in one instruction, which compilers do not find. If a is NaN, that is b.
template <class V>
inline V smaller(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(a[0]) == 4) return _mm512_maskz_min_ps(0xffff, a, b);
#elif defined(__AVX2__)
  if constexpr (sizeof(a[0]) == 4) return _mm256_min_ps(a, b);
#endif
  return a < b ? a : b;
}

template <class V>
inline V larger(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(a[0]) == 4) return _mm512_maskz_max_ps(0xffff, a, b);
#elif defined(__AVX2__)
  if constexpr (sizeof(a[0]) == 4) return _mm256_max_ps(a, b);
#endif
  return a > b ? a : b;
}

// `negative` in the lanes where x is, and else `positive`. Zero and NaN may count as either.
template <class T>
inline Vec<T> by_sign(Vec<T> x, Vec<T> negative, Vec<T> positive) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm256_blendv_ps(positive, negative, x);
#endif
  return x < Vec<T>{} ? negative : positive;
}

template <class T>
inline T dot(const T* a, const T* b, int64_t size) {
  Vec<T> sum{};
  for (int64_t c = 0; c < size; c += lanes<T>) sum += load(a + c, size - c) * load(b + c, size - c);
  return sum_lanes<T>(sum);
}

// Adding this and taking it away again rounds to an integer, which the sum holds in its low bits.
template <class T>
constexpr T rounder = sizeof(T) == 4 ? 0x1.8p23 : 0x1.8p52;

// Bit k says whether a[k] < b[k].
inline uint64_t lanes_below(Vec<float> a, Vec<float> b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(a < b));
#elif defined(__SSE2__)
  return _mm_movemask_ps(__m128(a < b));
#else
  const auto bits = (a < b) & Vec<int32_t>{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

}  // namespace pygno
