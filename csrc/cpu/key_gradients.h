// One thread's gradients of the keys and values.
#pragma once

#include "scratch.h"

namespace pygno {

// A thread's rows reach only some of the sources. So a block of slots is zeroed when it is first
// needed, which also brings it into the cache, and the other blocks cost no time or memory.
template <class T>
class KeyGradients {
 public:
  KeyGradients(int64_t sources, int64_t stride)
      : is_open_((sources + block - 1) / block), sums_(is_open_.size() * block, stride) {}

  T* data() const { return sums_.view().data; }

  void clear() { std::fill(is_open_.begin(), is_open_.end(), false); }

  // Makes these slots ready to be added to.
  void open(const int64_t* slot, int count) {
    const View<T> sums = sums_.view();
    for (int e = 0; e < count; ++e) {
      const uint64_t k = static_cast<uint64_t>(slot[e]) / block;
      if (is_open_[k]) [[likely]]
        continue;
      is_open_[k] = true;
      std::fill(sums[k * block], sums[(k + 1) * block], T{0});
    }
  }

  // Adds the slots from `first` on to the rows of `total`.
  void add_to(View<T> total, int64_t first, int rows) const {
    const View<T> sums = sums_.view();
    for (int r = 0; r < rows; ++r) {
      if (is_open_[(first + r) / block]) add_scaled(total[r], T{1}, sums[first + r], sums.stride);
    }
  }

 private:
  static constexpr int block = 16;
  std::vector<uint8_t> is_open_;
  Scratch<T> sums_;
};

}  // namespace pygno
