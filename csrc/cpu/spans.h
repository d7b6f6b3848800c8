// The channels of a row in spans of a few vectors, whose number the compiler knows.
#pragma once

#include "simd.h"

namespace pygno {

// If it is not Whole, it is one vector of which only `count` lanes exist.
template <class T, int Vectors, bool Whole>
struct Span {
  static constexpr int vectors = Vectors;
  int64_t first, count;

  Vec<T> load(const T* row, int v) const {
    return Whole ? pygno::load(row + first + v * lanes<T>) : pygno::load(row + first, count);
  }

  void store(T* row, int v, Vec<T> value) const {
    Whole ? pygno::store(row + first + v * lanes<T>, value)
          : pygno::store(row + first, value, count);
  }

  void add(T* row, int v, Vec<T> value) const { store(row, v, load(row, v) + value); }

  // For a row that is padded to whole vectors.
  Span<T, Vectors, true> padded() const { return {first, 0}; }
};

// Calls task(span) for spans that make up the whole vectors of the channels, the widest first.
template <class T, int Vectors, class Task>
[[gnu::always_inline]] inline void for_each_whole_span(int64_t channels, Task task,
                                                       int64_t first = 0) {
  for (; first + Vectors * lanes<T> <= channels; first += Vectors * lanes<T>) {
    task(Span<T, Vectors, true>{first, 0});
  }
  if constexpr (Vectors > 1) for_each_whole_span<T, Vectors / 2>(channels, task, first);
}

// The same, and then for the channels that are left.
template <class T, int Vectors = 4, class Task>
[[gnu::always_inline]] inline void for_each_span(int64_t channels, Task task) {
  for_each_whole_span<T, Vectors>(channels, task);
  const int64_t rest = channels % lanes<T>;
  if (rest > 0) task(Span<T, 1, false>{channels - rest, rest});
}

}  // namespace pygno
