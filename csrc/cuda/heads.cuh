// How the kernels with heads spread a row over lanes, and what they share.
#pragma once

#include <cmath>
#include <limits>

#include "rows.cuh"

namespace gcn::cuda {

// Calls body(Vector<T, n>{}). To keep the build short, n is 16 bytes' worth or else 1.
template <class Body>
void with_whole_or_single(Dtype dtype, int vector, const Body& body) {
  with_vector(dtype, vector, [&](auto given) {
    using V = decltype(given);
    body(
        Vector<typename V::Type, (sizeof(typename V::Type) * V::kVector == 16 ? V::kVector : 1)>{});
  });
}

// A head takes 2^head_bits lanes, so that they can add up a dot product, and a group as many heads
// as fit in a warp. Further heads, and channels beyond one pack for each lane, are further tiles.
struct HeadLayout {
  int32_t heads;
  int head_bits = 0, group_bits;
  int64_t channels, column_tiles, tiles;
  Launch launch;

  HeadLayout(Dtype dtype, int32_t count, int64_t width, const Launch& chosen)
      : heads(count), channels(width / count), launch(chosen) {
    if (launch.vector * size_of(dtype) != 16) launch.vector = 1;
    const int64_t packs = channels / launch.vector;
    while (1 << head_bits < std::min<int64_t>(packs, kWarp)) ++head_bits;
    for (group_bits = head_bits;
         1 << group_bits < std::min<int64_t>(int64_t{heads} << head_bits, kWarp);)
      ++group_bits;
    launch.lanes = 1 << group_bits;
    column_tiles = ceil_div(packs, 1 << head_bits);
    tiles = column_tiles * ceil_div(heads, 1 << (group_bits - head_bits));
  }

  int64_t scratch_width(int64_t state) const { return tiles * launch.lanes * state; }
};

// One lane's place in a HeadLayout. A lane without a head reads the first, and writes nothing.
template <int kVector>
struct HeadLane {
  int head, bits;
  bool has_head, active;  // and a pack of its own
  bool speaks;            // for its head, where one lane must
  int64_t first, end;     // the head's columns
  int64_t start;          // of this lane's share of a dot product
  int64_t column;         // of its own pack

  __device__ __forceinline__ HeadLane(const HeadLayout& layout, Lane lane)
      : bits(layout.head_bits) {
    const int within = lane.index & ((1 << bits) - 1);
    const int64_t column_tile = lane.tile % layout.column_tiles;
    const int64_t wanted =
        (lane.tile / layout.column_tiles << (lane.bits - bits)) + (lane.index >> bits);
    has_head = wanted < layout.heads;
    head = has_head ? static_cast<int>(wanted) : 0;
    first = head * layout.channels, end = first + layout.channels;
    start = first + within * kVector;
    column = start + (column_tile << bits) * kVector;
    active = has_head && column < end, speaks = has_head && column == first;
    if (!active) column = first;
  }

  // The sum of term(column) over the head. Whole warps must call this.
  template <class S, class Term>
  __device__ __forceinline__ S dot(bool wanted, const Term& term) const {
    S sum = 0;
#pragma unroll 1
    for (int64_t c = start; wanted && c < end; c += kVector << bits) sum += term(c);
#pragma unroll 1
    for (int distance = 1; distance >> bits == 0; distance *= 2)
      sum += __shfl_xor_sync(kWholeWarp, sum, distance);
    return sum;
  }
};

template <class Base>
struct WithLayout : Base {
  HeadLayout layout;
};

template <template <class, int> class Reducer, class Args>
void for_rows_by_head(const Args& args, const Plan& plan, const Launch& launch, Queue queue) {
  const HeadLayout layout(args.dtype, args.heads, args.width, launch);
  with_whole_or_single(args.dtype, layout.launch.vector, [&](auto vector) {
    using V = decltype(vector);
    for_rows<Reducer<typename V::Type, V::kVector>>({args, layout}, plan, layout.launch,
                                                    layout.tiles, queue);
  });
}

template <class T, int kVector>
__device__ __forceinline__ Pack<T, kVector> pack_at(Rows rows, int64_t row, int64_t column) {
  using P = Pack<T, kVector>;
  return P::unpack(P::load(static_cast<const T*>(rows.data) + row * rows.stride + column));
}

template <class S>
__device__ __forceinline__ S number_at(const void* numbers, int64_t place) {
  return __ldg(static_cast<const S*>(numbers) + place);
}

__device__ __forceinline__ int64_t edge_of(const Csr& csr, int64_t entry) {
  return csr.order ? __ldg(csr.order + entry) : entry;
}

// Finite, so that a score of -inf gets a weight of 0 and not NaN.
template <class S>
constexpr S kLowest = std::numeric_limits<S>::lowest();

template <class S>
constexpr S kInfinity = std::numeric_limits<S>::infinity();

// Merges the largest scores and sums of exponentials of two runs of edges. Returns the factors by
// which each one's weights shrink.
template <class S>
__device__ __forceinline__ Values<S, 2> merge_softmax(S& peak, S& total, S later_peak,
                                                      S later_total) {
  // One of the two factors is 1. A NaN fails the comparison, and reaches the total.
  const bool rises = later_peak > peak;
  const S factor = std::exp(rises ? peak - later_peak : later_peak - peak);
  const S same = later_peak == kInfinity<S> ? later_peak - later_peak : 1;
  const Values<S, 2> shrink = {{rises ? factor : 1, rises ? same : factor}};
  peak = rises ? later_peak : peak;
  total = total * shrink.v[0] + later_total * shrink.v[1];
  return shrink;
}

}  // namespace gcn::cuda
