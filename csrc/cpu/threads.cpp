#include "threads.h"

#include <stdexcept>

namespace pygno {
namespace {

// From torch/csrc/stable/c/shim.h. Both return zero on success.
int32_t (*torch_parallel_for)(int64_t begin, int64_t end, int64_t grain,
                              void (*task)(int64_t, int64_t, void*), void* context);
int32_t (*torch_get_num_threads)(uint32_t* threads);

}  // namespace

void use_torch_threads(uintptr_t parallel_for, uintptr_t get_num_threads) {
  torch_parallel_for = reinterpret_cast<decltype(torch_parallel_for)>(parallel_for);
  torch_get_num_threads = reinterpret_cast<decltype(torch_get_num_threads)>(get_num_threads);
}

int threads_for(int64_t work, int64_t grain) {
  uint32_t threads = 1;
  torch_get_num_threads(&threads);
  return static_cast<int>(std::clamp<int64_t>(work / grain, 1, threads));
}

void run_parts(int parts, void (*task)(int64_t, int64_t, void*), void* context) {
  if (torch_parallel_for(0, parts, 1, task, context) != 0) {
    throw std::runtime_error("a native kernel could not allocate its scratch memory");
  }
}

}  // namespace pygno
