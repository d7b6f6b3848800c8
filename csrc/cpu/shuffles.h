// Moving numbers between the lanes of several vectors.
#pragma once

#include "simd.h"

namespace pygno {

// The steps of a reduction or transposition take the vectors in twos, then fours and so on: Count.
// Shuffles within 128 bits are the cheapest, so the first steps pair lanes of such a block, and
// the later ones whole blocks. This is where a lane finds the `member` (0 or 1) of its pair.
template <class T, int Count>
constexpr size_t pair_member(size_t lane, size_t member) {
  constexpr size_t block = 16 / sizeof(T);
  const size_t start = lane / block * block, within = lane % block;
  if (Count > block) return 2 * start + within + member * block;
  return start + 2 * within + (2 * within < block ? 0 : lanes<T> - block) + member;
}

// One member of each pair of a, and that of each pair of b.
template <class T, int Count, size_t Member>
[[gnu::always_inline]] inline Vec<T> members(Vec<T> a, Vec<T> b) {
  return [&]<size_t... Lane>(std::index_sequence<Lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, pair_member<T, Count>(Lane, Member)...);
#else
    constexpr Bits<T> index{pair_member<T, Count>(Lane, Member)...};
    return __builtin_shuffle(a, b, index);
#endif
  }(std::make_index_sequence<lanes<T>>());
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

// Lane k of the result is the sum of the lanes of vector(first + k).
template <class T, int Count = lanes<T>, class Vector>
[[gnu::always_inline]] inline Vec<T> sum_each(const Vector& vector, int first) {
  if constexpr (Count == 1) {
    return vector(first);
  } else {
    const Vec<T> a = sum_each<T, Count / 2>(vector, first);
    const Vec<T> b = sum_each<T, Count / 2>(vector, first + Count / 2);
    return members<T, Count, 0>(a, b) + members<T, Count, 1>(a, b);
  }
}

}  // namespace pygno
