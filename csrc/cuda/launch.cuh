// What every launch needs: checks, the choice of template, and the launch itself.
#pragma once

#include <stdexcept>
#include <string>

#include "api.h"
#include "pack.cuh"

namespace gcn::cuda {

constexpr int kBlockThreads = 256;
constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears the error, unless it is one that ends the context
  const char* advice = status == cudaErrorNoKernelImageForDevice
                           ? "; rebuild with this card's architecture in GCN_EXT_CUDA_ARCHS"
                           : "";
  throw std::runtime_error(std::string("gcn_ext: CUDA error: ") + cudaGetErrorString(status) +
                           advice);
}

inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("gcn_ext: bad launch policy: ") + what);
}

inline int lane_bits(const Launch& launch) {
  int bits = 0;
  while ((1 << bits) < launch.lanes && (1 << bits) < kWarp) ++bits;
  require(launch.lanes == 1 << bits, "lanes must be 1, 2, 4, 8, 16 or 32");
  return bits;
}

template <class T, int kLength>
struct Vector {
  using Type = T;
  static constexpr int kVector = kLength;
};

template <class T, int kVector = 16 / sizeof(T), class Body>
void with_length(int vector, const Body& body) {
  if (vector == kVector) return body(Vector<T, kVector>{});
  if constexpr (kVector > 1) {
    with_length<T, kVector / 2>(vector, body);
  } else {
    require(false, "a vector must be a power of two of elements, at most 16 bytes");
  }
}

// Calls body(Vector<T, kVector>{}) for the given type and length.
template <class Body>
void with_vector(Dtype dtype, int vector, const Body& body) {
  switch (dtype) {
    case Dtype::kFloat32:
      return with_length<float>(vector, body);
    case Dtype::kFloat64:
      return with_length<double>(vector, body);
    case Dtype::kFloat16:
      return with_length<__half>(vector, body);
    case Dtype::kBFloat16:
      return with_length<__nv_bfloat16>(vector, body);
  }
}

template <class Params>
void start(void (*kernel)(Params), int64_t blocks_x, int64_t blocks_y, Queue queue,
           const Params& params) {
  check(cudaSetDevice(queue.device));  // autograd's threads may have no context yet
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks_x), static_cast<unsigned>(blocks_y));
  config.blockDim = dim3(kBlockThreads);
  config.stream = static_cast<cudaStream_t>(queue.stream);
  check(cudaLaunchKernelEx(&config, kernel, params));
}

}  // namespace gcn::cuda
