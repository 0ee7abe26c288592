// Lets a host compiler build csrc/cuda/*.cu unchanged. It is included before each of them.
//
// Types and half-precision conversions are NVIDIA's own, from the toolkit's headers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <functional>

namespace emulation {

struct Settings {
  bool reverse = false;  // run blocks, and the threads of each, from last to first
  int device = -1;       // these two record the latest launch
  uintptr_t stream = 0;
  int64_t launches = 0;
  bool fail = false;  // refuse launches, as a device without a matching kernel would
};
extern Settings settings;

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
uint64_t exchange(unsigned mask, uint64_t bits, int lane_mask);

template <class Params>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Params), const Params& params) {
  return run_grid(*config, [&] { kernel(params); });
}

}  // namespace emulation

extern uint3 threadIdx, blockIdx;
void __syncthreads();

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulation::exchange(mask, bits, lane_mask);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// A typed load, so that UBSan checks the alignment that the GPU demands.
template <class T>
T __ldg(const T* from) {
  return *from;
}

#define cudaLaunchKernelEx emulation::launch
#define __launch_bounds__(...)
// Blocks run one after another, so they can take turns with one array.
#undef __shared__
#define __shared__ static
