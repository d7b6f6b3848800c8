// Large matrices that last for one call.
#pragma once

#include <memory>

#include "matrix.h"

namespace pygno {

// Unlike a Matrix it is not zeroed, so that memory is touched only where it is used.
template <class T>
class Scratch {
 public:
  // Aligned here, because glibc's aligned allocation does not reuse a freed block of the same size.
  Scratch(int64_t rows, int64_t columns) : stride_(padded<T>(columns)) {
    const size_t bytes = rows * stride_ * sizeof(T);
    size_t space = bytes + cache_line;
    storage_.reset(new char[space]);
    void* first = storage_.get();
    data_ = static_cast<T*>(std::align(cache_line, bytes, first, space));
  }

  View<T> view() const { return {data_, stride_}; }

 private:
  static constexpr size_t cache_line = 64;
  int64_t stride_;
  std::unique_ptr<char[]> storage_;
  T* data_;
};

}  // namespace pygno
