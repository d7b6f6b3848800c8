// Where kernels run, and the loops that spread work over their threads.
#pragma once

#include <algorithm>
#include <cstdint>

#ifdef PYGNO_EMULATED
#include "emulator.h"
#else
#include "runtime.cuh"
#endif

namespace pygno {

constexpr int warp_lanes = 32, block_threads = 256, block_warps = block_threads / warp_lanes;
constexpr unsigned all_lanes = 0xffffffff;

// What use_stream was last told on this thread.
struct Stream {
  int device;
  uintptr_t handle;
  void* scratch;
  int64_t scratch_bytes;
};

const Stream& current_stream();

template <class Kernel, class... Args>
void launch(Kernel kernel, int64_t blocks, int shared_bytes, const Args&... args) {
  const Stream& stream = current_stream();
  if (blocks == 0) return;
  start(kernel, stream.device, stream.handle, static_cast<int>(blocks), block_threads, shared_bytes,
        args...);
}

template <class T>
__host__ __device__ constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
__device__ constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

// Enough blocks for this many threads, or as many as fill the device.
inline int64_t blocks_for(int64_t threads) {
  const int64_t most = multiprocessors(current_stream().device) * int64_t{2048 / block_threads};
  return std::min(ceil_div<int64_t>(threads, block_threads), most);
}

inline int64_t device_warps() { return blocks_for(INT32_MAX) * block_warps; }

// How many adjacent lanes read one row of this width. The rest of the warp reads the next edges,
// so that narrow rows are coalesced too.
inline int lanes_for(int64_t width) {
  int lanes = 1;
  while (lanes < warp_lanes && lanes < width) lanes *= 2;
  return lanes;
}

__device__ inline int lane() { return threadIdx.x % warp_lanes; }
__device__ inline int64_t grid_thread() {
  return int64_t{blockIdx.x} * block_threads + threadIdx.x;
}
__device__ inline int64_t grid_threads() { return int64_t{gridDim.x} * block_threads; }

// Folds the values of the lanes that differ only in the bits from `low` up to below `high`, which
// are powers of two. The whole warp must call it.
template <class T, class Combine>
__device__ T fold_lanes(T value, int low, int high, Combine combine) {
  for (int bit = low; bit < high; bit *= 2) {
    value = combine(value, __shfl_xor_sync(all_lanes, value, bit));
  }
  return value;
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return b > a ? b : a;
  }
};

template <class T>
__global__ void fill_kernel(T* array, int64_t size, T value) {
  for (int64_t k = grid_thread(); k < size; k += grid_threads()) array[k] = value;
}

template <class T>
void fill(T* array, int64_t size, T value) {
  launch(fill_kernel<T>, blocks_for(size), 0, array, size, value);
}

}  // namespace pygno
