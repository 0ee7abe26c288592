// Forms each edge's row from the rows of its ends. A group of lanes owns one edge, and each lane
// takes every so many packs of it.
#include "launch.cuh"

namespace gcn::cuda {
namespace {

struct Params {
  GatherSumArgs args;
  int lane_bits;
};

template <class T, int kVector>
__global__ void __launch_bounds__(kBlockThreads) gather_sum_kernel(const Params p) {
  using P = Pack<T, kVector>;
  const GatherSumArgs& args = p.args;
  const int lanes = 1 << p.lane_bits;
  const int64_t edge = (int64_t{blockIdx.x} * kBlockThreads + threadIdx.x) >> p.lane_bits;
  if (edge >= args.edges) return;
  const auto row = [](Rows rows, int64_t index) {
    return static_cast<const T*>(rows.data) + index * rows.stride;
  };
  const T* a = row(args.a, __ldg(args.a_row + edge));
  const T* b = args.b.data ? row(args.b, __ldg(args.b_row + edge)) : nullptr;
  const T* addend = args.addend.data ? row(args.addend, edge) : nullptr;
  const int lane = threadIdx.x & (lanes - 1);
  for (int64_t column = lane * kVector; column < args.width; column += lanes * kVector) {
    P sum = P::unpack(P::load(a + column));
    if (b) {
      const P other = P::unpack(P::load(b + column));
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        sum.v[i] = args.multiplies ? sum.v[i] * other.v[i] : sum.v[i] + other.v[i];
    }
    // This may be the output, so it must not go through the read-only cache.
    if (addend)
      sum.add_scaled(1, P::unpack(*reinterpret_cast<const typename P::Bits*>(addend + column)));
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum.v[i] = args.relu && sum.v[i] < 0 ? 0 : sum.v[i];
    sum.store(static_cast<T*>(args.out) + edge * args.width + column);
  }
}

}  // namespace

void run(const GatherSumArgs& args, const Launch& launch, Queue queue) {
  if (args.edges == 0 || args.width == 0) return;
  const int bits = lane_bits(launch);
  with_vector(args.dtype, launch.vector, [&](auto vector) {
    using V = decltype(vector);
    start(gather_sum_kernel<typename V::Type, V::kVector>,
          ceil_div(args.edges, kBlockThreads >> bits), 1, queue, Params{args, bits});
  });
}

}  // namespace gcn::cuda
