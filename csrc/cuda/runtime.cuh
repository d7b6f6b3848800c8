// All that the kernels ask of the CUDA runtime. tests/emulator has a stand-in for this file.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#define PYGNO_UNROLL _Pragma("unroll")

namespace pygno {

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
}

inline int attribute(cudaDeviceAttr name, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, device));
  return value;
}

inline int multiprocessors(int device) { return attribute(cudaDevAttrMultiProcessorCount, device); }

inline int shared_memory_limit(int device) {
  return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
}

// Lets the kernel have all shared memory, and says how many of its blocks share a multiprocessor.
template <class Kernel>
int resident_blocks(Kernel kernel, int device, int threads, int shared_bytes) {
  int blocks = 0;
  check(cudaSetDevice(device));
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             shared_memory_limit(device)));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes));
  return blocks;
}

template <class Kernel, class... Args>
void start(Kernel kernel, int device, uintptr_t stream, int blocks, int threads, int shared_bytes,
           const Args&... args) {
  check(cudaSetDevice(device));
  kernel<<<blocks, threads, shared_bytes, reinterpret_cast<cudaStream_t>(stream)>>>(args...);
  check(cudaGetLastError());
}

__device__ inline char* shared_memory() {
  extern __shared__ __align__(32) char bytes[];
  return bytes;
}

}  // namespace pygno
