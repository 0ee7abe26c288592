// The fused aggregate.
//
// A group of lanes owns one row and one tile of columns, a pack to each lane. A long row is cut
// into segments, each shared by a team of kTeam groups in one block. If it has several segments, a
// second kernel adds their sums. Every output has one writer and every sum a fixed order, so runs
// give the same bits, and blocks of one launch never read each other's work.
#include <algorithm>

#include "launch.cuh"

namespace gcn::cuda {
namespace {

static_assert(kBlockThreads % (kTeam * kWarp) == 0, "a team must not straddle blocks");

struct Params {
  AggregateArgs args;
  Plan plan;
  int lane_bits;
  unsigned segment_blocks;  // the first blocks take segments, so that the longest work starts first
  int64_t first_tile;
};

// This thread's group, counted from block `first_block`.
__device__ __forceinline__ int64_t group_index(const Params& p, unsigned first_block) {
  return (int64_t{blockIdx.x - first_block} * kBlockThreads + threadIdx.x) >> p.lane_bits;
}

// The tile is the grid's slow dimension, so that one tile of x at a time occupies L2.
template <int kVector>
__device__ __forceinline__ int64_t first_column(const Params& p) {
  const unsigned lane = threadIdx.x & ((1u << p.lane_bits) - 1);
  return (((p.first_tile + blockIdx.y) << p.lane_bits) + lane) * kVector;
}

template <class T, int kVector, int kUnroll>
__device__ __forceinline__ Pack<T, kVector> sum_edges(const AggregateArgs& args, int32_t begin,
                                                      int32_t count, int64_t column) {
  using P = Pack<T, kVector>;
  // Unsigned sources and a stride in bytes make each address two instructions.
  const auto* x = reinterpret_cast<const char*>(static_cast<const T*>(args.x) + column);
  const uint64_t stride = args.x_stride * sizeof(T);
  const bool weighted = args.value != nullptr;
  const int32_t* col = args.col + begin;
  const auto* value = static_cast<const SumType<T>*>(args.value) + (weighted ? begin : 0);
  P sum = {};
#pragma unroll 1
  for (; count > 0; count -= kUnroll, col += kUnroll, value += weighted ? kUnroll : 0) {
    const char* source[kUnroll];
    SumType<T> weight[kUnroll];
    typename P::Bits gathered[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      source[u] = x + static_cast<uint32_t>(u < count ? __ldg(col + u) : 0) * stride;
      weight[u] = u < count && weighted ? __ldg(value + u) : 1;
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      gathered[u] = u < count ? P::load(reinterpret_cast<const T*>(source[u])) : typename P::Bits{};
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) sum.add_scaled(weight[u], P::unpack(gathered[u]));
  }
  return sum;
}

template <class T, int kVector>
__device__ __forceinline__ void finish_row(const AggregateArgs& args, int64_t row, int64_t column,
                                           Pack<T, kVector> sum) {
  using P = Pack<T, kVector>;
  using S = SumType<T>;
  const S scale = args.row_scale ? __ldg(static_cast<const S*>(args.row_scale) + row) : 1;
  const S own = args.diagonal ? __ldg(static_cast<const S*>(args.diagonal) + row) : 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i) sum.v[i] *= scale;
  if (own != 0) {
    const T* x = static_cast<const T*>(args.x) + row * args.x_stride + column;
    sum.add_scaled(own, P::unpack(P::load(x)));
  }
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    if (args.bias) sum.v[i] += __ldg(static_cast<const S*>(args.bias) + column + i);
    if (args.relu && sum.v[i] < 0) sum.v[i] = 0;  // NaN passes through
  }
  sum.store(static_cast<T*>(args.out) + row * args.width + column);
}

// Left to aim at full occupancy, the compiler saves registers by waiting for each gather in turn.
template <class T, int kVector, int kUnroll>
__global__ void __launch_bounds__(kBlockThreads, kUnroll == 8 ? 3 : 4)
    aggregate_kernel(const Params p) {
  using S = SumType<T>;
  const AggregateArgs& args = p.args;
  const int64_t column = first_column<kVector>(p);

  if (blockIdx.x >= p.segment_blocks) {
    const int64_t row = group_index(p, p.segment_blocks);
    if (row >= args.rows || column >= args.width) return;
    const int32_t begin = __ldg(args.rowptr + row);
    const int32_t count = __ldg(args.rowptr + row + 1) - begin;
    if (count > p.plan.chunk) return;
    finish_row(args, row, column, sum_edges<T, kVector, kUnroll>(args, begin, count, column));
    return;
  }

  __shared__ S partial[kVector][kBlockThreads];
  const int64_t group = group_index(p, 0);
  const int member = static_cast<int>(group % kTeam);
  const bool active = group / kTeam < p.plan.num_segments && column < args.width;
  Segment segment = {};
  Pack<T, kVector> sum = {};
  if (active) {
    segment = p.plan.segments[group / kTeam];
    const int64_t length = segment.end - segment.begin;
    const auto from = static_cast<int32_t>(length * member / kTeam);
    const auto to = static_cast<int32_t>(length * (member + 1) / kTeam);
    sum = sum_edges<T, kVector, kUnroll>(args, segment.begin + from, to - from, column);
  }
#pragma unroll
  for (int i = 0; i < kVector; ++i) partial[i][threadIdx.x] = sum.v[i];
  // A team's first group reads the sums of the others. The branch above takes whole blocks, so
  // every thread of this block gets here.
  __syncthreads();
  if (!active || member != 0) return;

#pragma unroll
  for (int other = 1; other < kTeam; ++other) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum.v[i] += partial[i][threadIdx.x + (other << p.lane_bits)];
  }
  if (segment.slot < 0) return finish_row(args, segment.row, column, sum);
  S* scratch = static_cast<S*>(p.plan.scratch) + segment.slot * args.width + column;
#pragma unroll
  for (int i = 0; i < kVector; ++i) scratch[i] = sum.v[i];
}

// Runs after aggregate_kernel on the same stream, with a group to each hub.
template <class T, int kVector>
__global__ void __launch_bounds__(kBlockThreads) finish_hubs_kernel(const Params p) {
  const int64_t index = group_index(p, 0);
  const int64_t column = first_column<kVector>(p);
  if (index >= p.plan.num_hubs || column >= p.args.width) return;
  const Hub hub = p.plan.hubs[index];
  const auto* scratch = static_cast<const SumType<T>*>(p.plan.scratch) + column;
  Pack<T, kVector> sum = {};
#pragma unroll 4
  for (int64_t slot = hub.begin; slot < hub.end; ++slot) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum.v[i] += __ldg(scratch + slot * p.args.width + i);
  }
  finish_row(p.args, hub.row, column, sum);
}

template <class T, int kVector>
void launch_aggregate(const AggregateArgs& args, const Plan& plan, const Launch& launch) {
  require_aligned<T, kVector>(args.x, args.x_stride, args.width);
  require_aligned<T, kVector>(args.out, args.width, args.width);
  require(launch.unroll == 4 || launch.unroll == 8, "unroll must be 4 or 8");
  const auto kernel =
      launch.unroll == 4 ? aggregate_kernel<T, kVector, 4> : aggregate_kernel<T, kVector, 8>;

  const int bits = lane_bits(launch);
  const int64_t groups = kBlockThreads >> bits;
  // With a chunk of at least 2 there are under 2^30 segments, and rows take at most 2^28 blocks,
  // so the grid's x stays below its limit of 2^31.
  require(plan.chunk >= 2, "chunk must be at least 2");
  const int64_t segment_blocks = ceil_div(int64_t{plan.num_segments} * kTeam, groups);
  const int64_t blocks = segment_blocks + ceil_div(args.rows, groups);

  constexpr int64_t kMaxGridY = 65535;
  const int64_t tiles = ceil_div(args.width, launch.lanes * kVector);
  for (int64_t tile = 0; tile < tiles; tile += kMaxGridY) {
    const Params params = {args, plan, bits, static_cast<unsigned>(segment_blocks), tile};
    const int64_t count = std::min(tiles - tile, kMaxGridY);
    run(kernel, blocks, count, launch, params);
    if (plan.num_hubs > 0) {
      run(finish_hubs_kernel<T, kVector>, ceil_div(plan.num_hubs, groups), count, launch, params);
    }
  }
}

}  // namespace

void aggregate(const AggregateArgs& args, const Plan& plan, const Launch& launch) {
  if (args.rows == 0) return;
  with_vector(args.dtype, launch.vector, [&](auto vector) {
    using V = decltype(vector);
    launch_aggregate<typename V::Type, V::kVector>(args, plan, launch);
  });
}

int runtime_version() { return CUDART_VERSION; }

}  // namespace gcn::cuda
