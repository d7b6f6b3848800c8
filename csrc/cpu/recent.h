// Which sources are worth prefetching. Most of a row's are those of the rows before it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace pygno {

// A mistake here costs time, and changes no result.
class Recent {
 public:
  // Remembers about as many sources as the L2 cache holds, at `source_bytes` each.
  explicit Recent(int64_t source_bytes) {
    while (used_ > 1 && used_ * source_bytes > cache_bytes) used_ /= 2;
  }

  // Those of the first sources that have not come up lately, until the next call.
  std::span<const int64_t> unseen(const int64_t* sources, int64_t size) {
    const uint32_t mask = used_ - 1;
    size_t count = 0;
    for (int64_t e = 0; e < std::min(size, most); ++e) {
      const auto low_bits = static_cast<uint32_t>(unseen_[count] = sources[e]);
      count += seen_[low_bits & mask] != low_bits;
      seen_[low_bits & mask] = low_bits;
    }
    return {unseen_, count};
  }

 private:
  static constexpr int64_t most = 96, entries = 2048, cache_bytes = 3 << 18;
  uint32_t used_ = entries;
  uint32_t seen_[entries] = {};
  int64_t unseen_[most];
};

}  // namespace pygno
