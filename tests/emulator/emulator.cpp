// Each thread of a block is a fiber. The scheduler is as unfair as CUDA allows: blocks, warps and
// lanes go in random order, and each runs as far ahead as it can, so a missing barrier shows.
#include "emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace pygno::emulator {
namespace {

constexpr int lanes = 32, max_threads = 256, stack_bytes = 1 << 17;

enum class State { at_exchange, at_barrier, finished };

using Registers = void* [5];

struct Fiber {
  Registers registers;
  ucontext_t entry;
  bool started;
  State state;
  int barrier_line;
  uint64_t offered, *received;
  alignas(64) char stack[stack_bytes];
};

Fiber fibers[max_threads];
Registers scheduler;
const std::function<void()>* current_kernel;
std::mt19937 generator;

// PYGNO_DROP_BARRIER=file:line leaves that barrier out, to prove that the tests notice.
std::string dropped_barrier;

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "CUDA emulator: %s\n", rule);
  std::abort();
}

// swapcontext would make a system call on every switch, and confuses AddressSanitizer.
[[gnu::noipa, gnu::no_sanitize_address]] void jump(Registers to, const ucontext_t* entry) {
  if (entry) setcontext(entry);
  __builtin_longjmp(to, 1);
}

[[gnu::noipa, gnu::no_sanitize_address]] void transfer(Registers from, Registers to,
                                                       const ucontext_t* entry = nullptr) {
  if (__builtin_setjmp(from) == 0) jump(to, entry);
}

void pause_as(State state) {
  fibers[threadIdx.x].state = state;
  transfer(fibers[threadIdx.x].registers, scheduler);
}

void serve() {
  for (;;) {
    (*current_kernel)();
    pause_as(State::finished);
  }
}

void resume(unsigned thread) {
  Fiber& fiber = fibers[thread];
  threadIdx.x = thread;
  if (fiber.started) return transfer(scheduler, fiber.registers);
  fiber.started = true;
  getcontext(&fiber.entry);
  fiber.entry.uc_stack = {fiber.stack, 0, stack_bytes};
  makecontext(&fiber.entry, serve, 0);
  transfer(scheduler, nullptr, &fiber.entry);
}

std::vector<unsigned> shuffled(int count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  return order;
}

// Runs a warp until it reaches a barrier or finishes.
void run_warp(unsigned first) {
  uint64_t values[lanes];
  const unsigned flip = generator() % lanes;
  for (;;) {
    for (unsigned lane = 0; lane < lanes; ++lane) resume(first + (lane ^ flip));
    for (int lane = 0; lane < lanes; ++lane) {
      Fiber& fiber = fibers[first + lane];
      require(fiber.state == fibers[first].state, "the lanes of a warp wait for different things");
      values[lane] = fiber.offered;
      fiber.received = values;
    }
    if (fibers[first].state != State::at_exchange) return;
  }
}

void run_block(int threads) {
  do {
    for (const unsigned warp : shuffled(threads / lanes)) run_warp(warp * lanes);
    for (int thread = 0; thread < threads; ++thread) {
      require(fibers[thread].state == fibers[0].state &&
                  (fibers[0].state == State::finished ||
                   fibers[thread].barrier_line == fibers[0].barrier_line),
              "not all threads of a block reach the same barrier");
    }
  } while (fibers[0].state != State::finished);
}

}  // namespace

void run_grid(int blocks, int threads, int shared_bytes, const std::function<void()>& kernel) {
  static std::mutex device;
  const std::lock_guard lock(device);
  require(blocks > 0 && threads <= max_threads && threads % lanes == 0, "bad launch size");
  require(shared_bytes <= shared_memory_limit(0), "too much shared memory");
  const char* dropped = std::getenv("PYGNO_DROP_BARRIER");
  dropped_barrier = dropped ? dropped : "";
  current_kernel = &kernel;
  gridDim.x = blocks;
  shared = static_cast<char*>(std::aligned_alloc(32, shared_bytes));
  for (const unsigned block : shuffled(blocks)) {
    blockIdx.x = block;
    std::memset(shared, 0xff, shared_bytes);  // NaN, or the index -1
    run_block(threads);
  }
  std::free(shared);
}

void barrier(const char* file, int line) {
  if (!dropped_barrier.empty() &&
      (file + (std::string(":").append(std::to_string(line)))).ends_with(dropped_barrier))
    return;
  fibers[threadIdx.x].barrier_line = line;
  pause_as(State::at_barrier);
}

const uint64_t* exchange(unsigned mask, uint64_t value) {
  require(mask == ~0u, "only whole warps are emulated");
  fibers[threadIdx.x].offered = value;
  pause_as(State::at_exchange);
  return fibers[threadIdx.x].received;
}

}  // namespace pygno::emulator
