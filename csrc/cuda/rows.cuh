// The loop over the rows of a CSR, for any reducer.
//
// A group of lanes owns one row and one tile of columns. A long row is cut into segments, each
// shared by a team of kTeam groups in one block. If it has several segments, a second kernel merges
// them. Every output has one writer and every merge a fixed order, so runs give the same bits, and
// blocks of one launch never read each other's work.
//
// A reducer R has:
//   Args, State, kBlocksPerSm
//   R(args, launch, lane)
//   open(row)             starts the loads that depend on the row alone
//   reduce(task, leads)   called by whole warps, so it may shuffle; `leads` marks a row's first
//   task merge(state, later) finish(row, state)    called by one group for each row
#pragma once

#include <algorithm>

#include "launch.cuh"

namespace gcn::cuda {

static_assert(kBlockThreads % (kTeam * kWarp) == 0, "a team must not straddle blocks");

// A thread's place in its group of 2^bits.
struct Lane {
  int64_t tile;
  int index, bits;
};

template <class S, int kCount>
struct Values {
  using Number = S;
  static constexpr int kSize = kCount;
  S v[kCount];

  __device__ __forceinline__ void operator+=(const Values& other) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) v[i] += other.v[i];
  }
};

template <class Args>
struct RowParams {
  Args args;
  Plan plan;
  Launch launch;
  int lane_bits;
  unsigned segment_blocks;  // the first blocks take segments, so that the longest work starts first
  int64_t first_tile, tiles;

  // This thread's group, counted from block `first_block`.
  __device__ __forceinline__ int64_t group(unsigned first_block) const {
    return (int64_t{blockIdx.x - first_block} * kBlockThreads + threadIdx.x) >> lane_bits;
  }

  // The tile is the grid's slow dimension, so that one tile of x at a time occupies L2.
  __device__ __forceinline__ Lane lane() const {
    return {first_tile + blockIdx.y, static_cast<int>(threadIdx.x & ((1u << lane_bits) - 1)),
            lane_bits};
  }

  // Value i of this lane's state is at (i << lane_bits).
  template <class State>
  __device__ __forceinline__ typename State::Number* scratch(int64_t slot) const {
    const int64_t place = (slot * tiles + lane().tile) * State::kSize << lane_bits;
    return static_cast<typename State::Number*>(plan.scratch) + place + lane().index;
  }

  __device__ __forceinline__ Task whole_row() const {
    const int64_t index = group(segment_blocks);
    if (index >= args.csr.rows) return {-1, 0, 0, -1};
    if (launch.by_length) return plan.tasks[index];
    const int32_t begin = __ldg(args.csr.rowptr + index), end = __ldg(args.csr.rowptr + index + 1);
    if (end - begin > plan.chunk) return {-1, 0, 0, -1};
    return {static_cast<int32_t>(index), begin, end, -1};
  }

  __device__ __forceinline__ Task share_of_segment(int member) const {
    const int64_t index = group(0) / kTeam;
    if (index >= plan.num_segments) return {-1, 0, 0, -1};
    const Task all = plan.segments[index];
    const int64_t length = all.end - all.begin;
    return {all.row, static_cast<int32_t>(all.begin + length * member / kTeam),
            static_cast<int32_t>(all.begin + length * (member + 1) / kTeam), all.slot};
  }
};

// The largest of the counts of a warp's groups.
__device__ __forceinline__ int longest_in_warp(int count, int lane_bits) {
  for (int distance = kWarp / 2; distance >> lane_bits; distance /= 2) {
    const int other = __shfl_xor_sync(kWholeWarp, count, distance);
    count = other > count ? other : count;
  }
  return count;
}

// Left to aim at full occupancy, the compiler saves registers by waiting for each gather in turn.
template <class R>
__global__ void __launch_bounds__(kBlockThreads, R::kBlocksPerSm)
    rows_kernel(const RowParams<typename R::Args> p) {
  using State = typename R::State;
  const bool in_team = blockIdx.x < p.segment_blocks;  // the same in the whole block
  const int member = in_team ? static_cast<int>(p.group(0) % kTeam) : 0;
  const Task task = in_team ? p.share_of_segment(member) : p.whole_row();
  const bool has_work = __any_sync(kWholeWarp, task.row >= 0);
  const bool finishes = task.row >= 0 && member == 0;
  const bool leads =
      finishes && (task.slot < 0 || task.begin == __ldg(p.args.csr.rowptr + task.row));

  R reducer(p.args, p.launch, p.lane());
  State state = {};
  if (task.row >= 0) reducer.open(task.row);
  if (has_work) state = reducer.reduce(task, leads);

  if (in_team) {
    __shared__ typename State::Number partial[State::kSize][kBlockThreads];
#pragma unroll
    for (int i = 0; i < State::kSize; ++i) partial[i][threadIdx.x] = state.v[i];
    __syncthreads();  // a team's first group reads the states of the others
    if (!finishes) return;
#pragma unroll 1
    for (int other = 1; other < kTeam; ++other) {
      State later;
#pragma unroll
      for (int i = 0; i < State::kSize; ++i)
        later.v[i] = partial[i][threadIdx.x + (other << p.lane_bits)];
      reducer.merge(state, later);
    }
    if (task.slot >= 0) {
      auto* scratch = p.template scratch<State>(task.slot);
#pragma unroll
      for (int i = 0; i < State::kSize; ++i) scratch[i << p.lane_bits] = state.v[i];
      return;
    }
  }
  if (finishes) reducer.finish(task.row, state);
}

// Runs after rows_kernel on the same stream, with a group to each hub.
template <class R>
__global__ void __launch_bounds__(kBlockThreads, 1)
    hubs_kernel(const RowParams<typename R::Args> p) {
  using State = typename R::State;
  if (p.group(0) >= p.plan.num_hubs) return;
  const Hub hub = p.plan.hubs[p.group(0)];
  R reducer(p.args, p.launch, p.lane());
  reducer.open(hub.row);
  const auto stored = [&](int64_t slot) {
    const auto* scratch = p.template scratch<State>(slot);
    State state;
#pragma unroll
    for (int i = 0; i < State::kSize; ++i) state.v[i] = __ldg(scratch + (i << p.lane_bits));
    return state;
  };
  State state = stored(hub.begin);
#pragma unroll 4
  for (int64_t slot = hub.begin + 1; slot < hub.end; ++slot) reducer.merge(state, stored(slot));
  reducer.finish(hub.row, state);
}

// The reducer `Hubs` merges and finishes as R does; variants of a loop can share one.
template <class R, class Hubs = R>
void for_rows(const typename R::Args& args, const Plan& plan, const Launch& launch, int64_t tiles,
              Queue queue) {
  if (args.csr.rows == 0) return;
  const int bits = lane_bits(launch);
  const int64_t groups = kBlockThreads >> bits;
  // With a chunk of at least 2 there are under 2^30 segments, and rows take at most 2^28 blocks,
  // so the grid's x stays below its limit of 2^31.
  const int64_t segment_blocks = ceil_div(int64_t{plan.num_segments} * kTeam, groups);
  const int64_t blocks = segment_blocks + ceil_div(args.csr.rows, groups);

  constexpr int64_t kMaxGridY = 65535;
  for (int64_t tile = 0; tile < tiles; tile += kMaxGridY) {
    const RowParams<typename R::Args> params = {
        args, plan, launch, bits, static_cast<unsigned>(segment_blocks), tile, tiles};
    const int64_t count = std::min(tiles - tile, kMaxGridY);
    start(rows_kernel<R>, blocks, count, queue, params);
    if (plan.num_hubs > 0)
      start(hubs_kernel<Hubs>, ceil_div(plan.num_hubs, groups), count, queue, params);
  }
}

// The tiles that cover `width` columns, a pack to each lane.
inline int64_t column_tiles(int64_t width, const Launch& launch) {
  require(launch.vector > 0, "a vector must be a power of two of elements, at most 16 bytes");
  return ceil_div(width, int64_t{launch.vector} << lane_bits(launch));
}

}  // namespace gcn::cuda
