// A stand-in for csrc/cuda/runtime.cuh and for CUDA's built-ins, which lets the kernels' own source
// run on the CPU. It checks logic and indexing, and says nothing about speed.
#pragma once

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define PYGNO_UNROLL
#define __syncthreads() ::pygno::emulator::barrier(__FILE__, __LINE__)

namespace pygno {

struct Index {
  unsigned x;
};

inline Index threadIdx, blockIdx, gridDim;

namespace emulator {

void run_grid(int blocks, int threads, int shared_bytes, const std::function<void()>& kernel);
void barrier(const char* file, int line);

// Waits for the whole warp, and returns the 32 values that its lanes gave.
const uint64_t* exchange(unsigned mask, uint64_t value);

inline char* shared;

}  // namespace emulator

inline int multiprocessors(int) { return 2; }
inline char* shared_memory() { return emulator::shared; }

// An A100's, unless a test asks for another card's.
inline int shared_memory_limit(int) {
  const char* kilobytes = std::getenv("PYGNO_SHARED_KB");
  return (kilobytes ? std::atoi(kilobytes) : 163) << 10;
}

template <class Kernel>
int resident_blocks(Kernel, int, int, int) {
  return 3;
}

template <class Kernel, class... Args>
void start(Kernel kernel, int, uintptr_t, int blocks, int threads, int shared_bytes,
           const Args&... args) {
  emulator::run_grid(blocks, threads, shared_bytes, [&] { kernel(args...); });
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, emulator::exchange(mask, bits) + lane, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ bits);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const uint64_t* votes = emulator::exchange(mask, vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

// Threads take turns, so a plain addition is atomic.
template <class T>
T atomicAdd(T* to, T value) {
  const T old = *to;
  *to += value;
  return old;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(unsigned bits) { return bits ? std::countr_zero(bits) + 1 : 0; }

}  // namespace pygno
