// Sorting by a few bits: several times faster than comparisons, from some dozens of numbers on.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace pygno {

// A stable sort by the lowest `bits` bits of key(value). `spare` is scratch.
template <class Value, class Key>
void radix_sort(std::vector<Value>& values, std::vector<Value>& spare, int bits, Key key) {
  if (bits == 0) return;
  const int passes = (bits + 8) / 9, digit_bits = (bits + passes - 1) / passes;
  const int64_t digits = int64_t{1} << digit_bits;
  spare.resize(values.size());
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [=](const Value& value) { return key(value) >> shift & (digits - 1); };
    int64_t start[1 << 9];
    std::fill_n(start, digits, 0);
    for (const Value& value : values) ++start[digit(value)];
    std::exclusive_scan(start, start + digits, start, int64_t{0});
    for (const Value& value : values) spare[start[digit(value)]++] = value;
    std::swap(values, spare);
  }
}

}  // namespace pygno
