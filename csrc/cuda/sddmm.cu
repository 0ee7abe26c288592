// The SDDMM, over the edge list as the caller gave it.
//
// A group of lanes owns kEdges adjacent edges. Each lane sums its packs from left to right, and a
// butterfly adds the lanes, so runs give the same bits.
#include "launch.cuh"

namespace gcn::cuda {
namespace {

constexpr int kEdges = 4;

struct Params {
  SddmmArgs args;
  int lane_bits;
};

template <class T, int kVector>
__global__ void __launch_bounds__(kBlockThreads) sddmm_kernel(const Params p) {
  using P = Pack<T, kVector>;
  const SddmmArgs& args = p.args;
  const int lanes = 1 << p.lane_bits;
  const int lane = threadIdx.x & (lanes - 1);
  const int64_t first =
      ((int64_t{blockIdx.x} * kBlockThreads + threadIdx.x) >> p.lane_bits) * kEdges;

  // Groups past the end repeat the last edge instead of leaving, so that whole warps shuffle.
  const T* a[kEdges];
  const T* b[kEdges];
#pragma unroll
  for (int e = 0; e < kEdges; ++e) {
    const int64_t edge = first + e < args.edges ? first + e : args.edges - 1;
    a[e] = static_cast<const T*>(args.a.data) + __ldg(args.target + edge) * args.a.stride;
    b[e] = static_cast<const T*>(args.b.data) + __ldg(args.source + edge) * args.b.stride;
  }

  SumType<T> sum[kEdges] = {};
#pragma unroll 1
  for (int64_t column = lane * kVector; column < args.width; column += lanes * kVector) {
    typename P::Bits from_a[kEdges], from_b[kEdges];
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      from_a[e] = P::load(a[e] + column);
      from_b[e] = P::load(b[e] + column);
    }
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      const P left = P::unpack(from_a[e]), right = P::unpack(from_b[e]);
#pragma unroll
      for (int i = 0; i < kVector; ++i) sum[e] += left.v[i] * right.v[i];
    }
  }

  // Groups are aligned to their size, so a distance below it stays within one.
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int e = 0; e < kEdges; ++e) sum[e] += __shfl_xor_sync(kWholeWarp, sum[e], distance);
  }
#pragma unroll
  for (int e = 0; e < kEdges; ++e) {
    if (lane == 0 && first + e < args.edges) static_cast<SumType<T>*>(args.out)[first + e] = sum[e];
  }
}

template <class T, int kVector>
void launch_sddmm(const SddmmArgs& args, const Launch& launch, Queue queue) {
  const int bits = lane_bits(launch);
  const int64_t blocks = ceil_div(args.edges, (kBlockThreads >> bits) * kEdges);
  start(sddmm_kernel<T, kVector>, blocks, 1, queue, Params{args, bits});
}

}  // namespace

void run(const SddmmArgs& args, const Launch& launch, Queue queue) {
  if (args.edges == 0) return;
  with_vector(args.dtype, launch.vector, [&](auto vector) {
    using V = decltype(vector);
    launch_sddmm<typename V::Type, V::kVector>(args, launch, queue);
  });
}

}  // namespace gcn::cuda
