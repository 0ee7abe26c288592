// Runs a grid on one CPU thread. Each CUDA thread runs until it ends or meets a barrier, which is
// the schedule most likely to expose a missing one.
#include <ucontext.h>

#include <cstdio>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda_on_cpu.h"

uint3 threadIdx, blockIdx;

namespace emulation {

Settings settings;

namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStack = 64 << 10;

enum class State { kNew, kReady, kAtBarrier, kAtShuffle, kDone };

struct Thread {
  State state;
  ucontext_t context;
  std::unique_ptr<char[]> stack;
  uint64_t sent, received;
  unsigned mask;
  int lane_mask;
};

std::mutex one_grid_at_a_time;
Thread threads[kMaxThreads];
ucontext_t scheduler;
const std::function<void()>* body;
unsigned block_size, step;

unsigned in_order(unsigned i, unsigned count) { return settings.reverse ? count - 1 - i : i; }

// A fiber goes on to the next thread when its own ends, so that few of them cost a switch.
void fiber() {
  for (;;) {
    (*body)();
    threads[threadIdx.x].state = State::kDone;
    if (step + 1 == block_size) return;
    const unsigned next = in_order(step + 1, block_size);
    if (threads[next].state != State::kNew) return;
    ++step;
    std::swap(threads[next].stack, threads[threadIdx.x].stack);
    threadIdx.x = next;
  }
}

void wait(State state) {
  Thread& self = threads[threadIdx.x];
  self.state = state;
  swapcontext(&self.context, &scheduler);
}

unsigned count(State state, unsigned first, unsigned last) {
  unsigned found = 0;
  for (unsigned t = first; t < last; ++t) found += threads[t].state == state;
  return found;
}

// Stricter than the hardware: a barrier needs the whole block, and a shuffle the whole warp.
bool release_waiting() {
  bool released = false;
  if (count(State::kAtBarrier, 0, block_size) == block_size) {
    for (unsigned t = 0; t < block_size; ++t) threads[t].state = State::kReady;
    return true;
  }
  for (unsigned first = 0; first + kWarp <= block_size; first += kWarp) {
    if (count(State::kAtShuffle, first, first + kWarp) != kWarp) continue;
    for (unsigned t = first; t < first + kWarp; ++t) {
      if (threads[t].mask != 0xffffffffu || threads[t].lane_mask >= int{kWarp}) return false;
      threads[t].received = threads[t ^ threads[t].lane_mask].sent;
      threads[t].state = State::kReady;
    }
    released = true;
  }
  return released;
}

bool run_block() {
  for (unsigned t = 0; t < block_size; ++t) threads[t].state = State::kNew;
  do {
    for (step = 0; step < block_size; ++step) {
      Thread& thread = threads[threadIdx.x = in_order(step, block_size)];
      if (thread.state == State::kNew) {
        if (!thread.stack) thread.stack.reset(new char[kStack]);
        getcontext(&thread.context);
        thread.context.uc_stack = {thread.stack.get(), 0, kStack};
        thread.context.uc_link = &scheduler;
        makecontext(&thread.context, fiber, 0);
      } else if (thread.state != State::kReady) {
        continue;
      }
      swapcontext(&scheduler, &thread.context);
    }
  } while (release_waiting());
  return count(State::kDone, 0, block_size) == block_size;
}

}  // namespace

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const std::lock_guard<std::mutex> lock(one_grid_at_a_time);
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (settings.fail) return cudaErrorNoKernelImageForDevice;
  if (grid.x < 1 || grid.x > 0x7fffffffu || grid.y < 1 || grid.y > 65535 || grid.z != 1 ||
      block.x < 1 || block.x > kMaxThreads || block.y != 1 || block.z != 1) {
    return cudaErrorInvalidConfiguration;
  }
  settings.stream = reinterpret_cast<uintptr_t>(config.stream);
  ++settings.launches;
  body = &thread;
  block_size = block.x;
  for (unsigned y = 0; y < grid.y; ++y) {
    for (unsigned x = 0; x < grid.x; ++x) {
      blockIdx = {in_order(x, grid.x), in_order(y, grid.y), 0};
      if (!run_block()) return cudaErrorLaunchFailure;
    }
  }
  return cudaSuccess;
}

uint64_t exchange(unsigned mask, uint64_t bits, int lane_mask) {
  Thread& self = threads[threadIdx.x];
  self.sent = bits;
  self.mask = mask;
  self.lane_mask = lane_mask;
  wait(State::kAtShuffle);
  return self.received;
}

}  // namespace emulation

void __syncthreads() { emulation::wait(emulation::State::kAtBarrier); }

cudaError_t cudaSetDevice(int device) {
  emulation::settings.device = device;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorLaunchFailure) return "threads wait for others that never come";
  return status == cudaErrorInvalidConfiguration ? "invalid configuration" : "no kernel image";
}
