// Runs a grid on one CPU thread. Each CUDA thread runs until it ends or meets a barrier, which is
// the schedule most likely to expose a missing one.
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "cuda_on_cpu.h"

uint3 threadIdx, blockIdx;
dim3 gridDim;

namespace emulation {

Settings settings;

namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStack = 64 << 10;

enum class State { kAtBarrier, kAtShuffle, kDone };

// swapcontext makes a system call, so it only starts each fiber, and GCC's bare jumps do the rest.
using Place = void* [5];

struct Thread {
  State state;
  Place place;
  std::unique_ptr<char[]> stack;
  bool whole_warp;
};

std::mutex one_grid_at_a_time;
Thread threads[kMaxThreads];
uint64_t sent[kMaxThreads], received[kMaxThreads];
Place scheduler;
const std::function<void()>* body;
unsigned block_size;

unsigned in_order(unsigned i, unsigned count) { return settings.reverse ? count - 1 - i : i; }

__attribute__((noinline)) void jump(Place to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) void wait(State state) {
  Thread& self = threads[threadIdx.x];
  self.state = state;
  if (!__builtin_setjmp(self.place)) jump(scheduler);
}

// A fiber serves the same thread of every block.
void fiber() {
  for (;;) {
    (*body)();
    wait(State::kDone);
  }
}

__attribute__((noinline)) void resume(Thread& thread) {
  if (__builtin_setjmp(scheduler)) return;
  if (thread.stack) jump(thread.place);
  static ucontext_t start;
  thread.stack.reset(new char[kStack]);
  getcontext(&start);
  start.uc_stack = {thread.stack.get(), 0, kStack};
  makecontext(&start, fiber, 0);
  setcontext(&start);
}

unsigned count(State state, unsigned first, unsigned last) {
  unsigned found = 0;
  for (unsigned t = first; t < last; ++t) found += threads[t].state == state;
  return found;
}

// Stricter than the hardware: a shuffle needs the whole warp.
void run_warp(unsigned first) {
  for (;;) {
    for (unsigned step = 0; step < kWarp; ++step)
      resume(threads[threadIdx.x = first + in_order(step, kWarp)]);
    for (unsigned t = first; t < first + kWarp; ++t) {
      if (threads[t].state != State::kAtShuffle || !threads[t].whole_warp) return;
    }
    std::copy_n(sent + first, kWarp, received + first);
  }
}

// And a barrier needs the whole block.
bool run_block() {
  const unsigned warps = block_size / kWarp;
  do {
    for (unsigned step = 0; step < warps; ++step) run_warp(in_order(step, warps) * kWarp);
  } while (count(State::kAtBarrier, 0, block_size) == block_size);
  if (count(State::kDone, 0, block_size) == block_size) return true;
  for (Thread& thread : threads) thread.stack.reset();  // some are stuck
  return false;
}

}  // namespace

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const std::lock_guard<std::mutex> lock(one_grid_at_a_time);
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (settings.fail) return cudaErrorNoKernelImageForDevice;
  if (grid.x < 1 || grid.x > 0x7fffffffu || grid.y < 1 || grid.y > 65535 || grid.z != 1 ||
      block.x < 1 || block.x % kWarp || block.x > kMaxThreads || block.y != 1 || block.z != 1) {
    return cudaErrorInvalidConfiguration;
  }
  settings.stream = reinterpret_cast<uintptr_t>(config.stream);
  ++settings.launches;
  body = &thread;
  block_size = block.x, gridDim = grid;
  for (unsigned y = 0; y < grid.y; ++y) {
    for (unsigned x = 0; x < grid.x; ++x) {
      blockIdx = {in_order(x, grid.x), in_order(y, grid.y), 0};
      if (!run_block()) return cudaErrorLaunchFailure;
    }
  }
  return cudaSuccess;
}

const uint64_t* exchange(unsigned mask, uint64_t bits) {
  sent[threadIdx.x] = bits;
  threads[threadIdx.x].whole_warp = mask == 0xffffffffu;
  wait(State::kAtShuffle);
  return received + threadIdx.x / kWarp * kWarp;
}

}  // namespace emulation

void __syncthreads() { emulation::wait(emulation::State::kAtBarrier); }

cudaError_t cudaSetDevice(int device) {
  emulation::settings.device = device;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = emulation::settings.driver;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorLaunchFailure) return "threads wait for others that never come";
  return status == cudaErrorInvalidConfiguration ? "invalid configuration" : "no kernel image";
}
