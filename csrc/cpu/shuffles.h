// Moving numbers between the lanes of several vectors.
#pragma once

#include <cstring>

#include "simd.h"

namespace pygno {

// Lane k of the result is lane Index(k) of a and b, end to end.
template <class T, auto Index>
[[gnu::always_inline]] inline Vec<T> shuffle(Vec<T> a, Vec<T> b) {
  return [&]<size_t... Lane>(std::index_sequence<Lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Index(Lane)...);
#else
    constexpr Bits<T> index{Index(Lane)...};
    return __builtin_shuffle(a, b, index);
#endif
  }(std::make_index_sequence<lanes<T>>());
}

// Below, a unit is `Unit` neighbouring lanes that move together. It has at most 128 bits.

// The steps of a reduction or transposition take the vectors in twos, then fours and so on: Count.
// Shuffles within 128 bits are the cheapest, so the first steps pair units of such a block, and
// the later ones whole blocks. This is where a lane finds the `Member` (0 or 1) of its pair.
template <class T, int Count, size_t Member, size_t Unit>
constexpr size_t pair_member(size_t lane) {
  constexpr size_t block = 16 / sizeof(T);
  const size_t start = lane / block * block, within = lane % block;
  if (Count * Unit > block) return 2 * start + within + Member * block;
  const size_t paired = within / Unit * 2 * Unit + within % Unit;
  return start + paired + (paired < block ? 0 : lanes<T> - block) + Member * Unit;
}

// One member of each pair of a, and that of each pair of b.
template <class T, int Count, size_t Member, size_t Unit = 1>
[[gnu::always_inline]] inline Vec<T> members(Vec<T> a, Vec<T> b) {
  return shuffle<T, pair_member<T, Count, Member, Unit>>(a, b);
}

template <class T, int Count = 2>
[[gnu::always_inline]] inline void transpose_square(Vec<T> (&rows)[lanes<T>]) {
#pragma GCC unroll 16
  for (int k = 0; k < lanes<T>; ++k) {
    if (k & Count / 2) continue;
    const Vec<T> a = rows[k], b = rows[k | Count / 2];
    rows[k] = members<T, Count, 0>(a, b);
    rows[k | Count / 2] = members<T, Count, 1>(a, b);
  }
  if constexpr (Count < lanes<T>) transpose_square<T, 2 * Count>(rows);
}

// Unit k of the result is the sum of the units of vector(first + k).
template <class T, int Unit, int Count = lanes<T> / Unit, class Vector>
[[gnu::always_inline]] inline Vec<T> sum_each(const Vector& vector, int first) {
  if constexpr (Count == 1) {
    return vector(first);
  } else {
    const Vec<T> a = sum_each<T, Unit, Count / 2>(vector, first);
    const Vec<T> b = sum_each<T, Unit, Count / 2>(vector, first + Count / 2);
    return members<T, Count, 0, Unit>(a, b) + members<T, Count, 1, Unit>(a, b);
  }
}

template <size_t Distance>
constexpr size_t partner(size_t lane) {
  return lane ^ Distance;
}

// Every unit of the result is all those of v, combined.
template <class T, int Unit, class Combine>
[[gnu::always_inline]] inline Vec<T> fold(Vec<T> v, Combine combine) {
  if constexpr (Unit == lanes<T>) {
    return v;
  } else {
    return fold<T, 2 * Unit>(combine(v, shuffle<T, partner<Unit>>(v, v)), combine);
  }
}

// Every unit of the result is the one at `from`.
template <int Unit, class T>
[[gnu::always_inline]] inline Vec<T> repeat(const T* from) {
  if constexpr (Unit == 1) {
    return splat(*from);
  } else if constexpr (Unit * sizeof(T) == 8) {
    uint64_t bits;
    std::memcpy(&bits, from, sizeof bits);
    return Vec<T>(bits + Vec<uint64_t>{});
  } else {
#if defined(__AVX512F__)
    const __m128 unit = _mm_loadu_ps(reinterpret_cast<const float*>(from));
    return Vec<T>(_mm512_maskz_broadcast_f32x4(0xffff, unit));
#elif defined(__AVX2__)
    return Vec<T>(_mm256_broadcast_ps(reinterpret_cast<const __m128*>(from)));
#else
    return load(from);
#endif
  }
}

template <size_t Unit, size_t First>
constexpr size_t unit_of(size_t lane) {
  return (First + lane) / Unit;
}

// Writes `Unit` vectors, in which lane k of v fills unit k.
template <int Unit, class T, size_t First = 0>
[[gnu::always_inline]] inline void spread(Vec<T> v, T* to) {
  store(to + First, shuffle<T, unit_of<Unit, First>>(v, v));
  if constexpr (First + lanes<T> < Unit * lanes<T>) spread<Unit, T, First + lanes<T>>(v, to);
}

}  // namespace pygno
