// The sparse product, as a reducer for rows.cuh. Each lane sums one pack of columns, in the order
// of the entries whichever way it gets their indices.
#include "rows.cuh"

namespace gcn::cuda {
namespace {

template <class T, int kVector, int kUnroll, bool kShuffle>
class Sum {
  using P = Pack<T, kVector>;
  using S = SumType<T>;

  const SpmmArgs& args_;
  const Launch& launch_;
  const Lane lane_;
  const int64_t column_;
  const bool active_;  // other lanes only pass indices on
  const Column<T, kVector> x_;

  // Adds `count` entries, at most kUnroll. With kWhole, no load needs a predicate.
  template <bool kWhole>
  __device__ __forceinline__ void add_round(P& sum, int64_t k, int32_t count) const {
    const int32_t *col = args_.csr.col + k, *order = args_.csr.order;
    const auto* value = static_cast<const S*>(args_.value);
    const auto has = [&](int u) { return kWhole || u < count; };
    uint32_t source[kUnroll];
    S weight[kUnroll];
    typename P::Bits gathered[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) source[u] = has(u) ? __ldg(col + u) : 0, weight[u] = 1;
    if (order) {
#pragma unroll
      for (int u = 0; u < kUnroll; ++u)
        weight[u] = has(u) ? __ldg(value + __ldg(order + k + u)) : 1;
    } else if (value) {
#pragma unroll
      for (int u = 0; u < kUnroll; ++u) weight[u] = has(u) ? __ldg(value + k + u) : 1;
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u)
      gathered[u] = has(u) ? x_.load(source[u]) : typename P::Bits{};
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) sum.add_scaled(weight[u], P::unpack(gathered[u]));
  }

  // Every lane loads every index. This suits groups that are too narrow to load a run.
  __device__ __forceinline__ P sum_alone(int64_t k, int32_t count) const {
    P sum = {};
#pragma unroll 1
    for (; count >= kUnroll; count -= kUnroll, k += kUnroll) add_round<true>(sum, k, kUnroll);
    if (count > 0) add_round<false>(sum, k, count);
    return sum;
  }

  struct Entry {
    uint32_t source;
    S weight;
  };

  template <class V>
  __device__ __forceinline__ V read_once(const V* from) const {
    return launch_.stream ? __ldcs(from) : __ldg(from);
  }

  __device__ __forceinline__ Entry entry(int32_t begin, int32_t offset, int32_t count) const {
    if (offset >= count) return {0, 1};
    const int32_t k = begin + offset;
    const int32_t place = args_.csr.order ? read_once(args_.csr.order + k) : k;
    return {static_cast<uint32_t>(read_once(args_.csr.col + k)),
            args_.value ? read_once(static_cast<const S*>(args_.value) + place) : 1};
  }

  // The group loads a run of entries at once, a run ahead, and passes them round.
  __device__ __forceinline__ P sum_together(int32_t begin, int32_t count) const {
    const int lanes = 1 << lane_.bits, longest = longest_in_warp(count, lane_.bits);
    Entry next = entry(begin, lane_.index, count);
    P sum = {};
#pragma unroll 1
    for (int done = 0; done < longest; done += lanes) {
      const Entry run = next;
      next = entry(begin, done + lanes + lane_.index, count);
      const int mine = active_ ? count - done : 0,
                end = longest - done < lanes ? longest - done : lanes;
#pragma unroll 1
      for (int place = 0; place < end; place += kUnroll) {
        const T* from[kUnroll];
        typename P::Bits gathered[kUnroll] = {};
#pragma unroll
        for (int u = 0; u < kUnroll; ++u)
          from[u] = x_[__shfl_sync(kWholeWarp, run.source, place + u, lanes)];
#pragma unroll
        for (int u = 0; u < kUnroll; ++u) {
          if (place + u < mine) gathered[u] = P::load(from[u]);
        }
#pragma unroll
        for (int u = 0; u < kUnroll; ++u) {
          sum.add_scaled(__shfl_sync(kWholeWarp, run.weight, place + u, lanes),
                         P::unpack(gathered[u]));
        }
      }
    }
    return sum;
  }

 public:
  using Args = SpmmArgs;
  using State = Values<S, kVector>;
  // The most at which nothing spills.
  static constexpr int kBlocksPerSm = kUnroll == 4 ? 4 : kShuffle && sizeof(T) == 8 ? 2 : 3;

  __device__ __forceinline__ Sum(const Args& args, const Launch& launch, Lane lane)
      : args_(args),
        launch_(launch),
        lane_(lane),
        column_(((lane.tile << lane.bits) + lane.index) * kVector),
        active_(column_ < args.width),
        x_(args.x, active_ ? column_ : 0) {}

  // Held in registers through the loop, the row's own features would cost a block of occupancy.
  __device__ __forceinline__ void open(int32_t row) {
    if (!launch_.early || !active_) return;
    if (args_.bias) prefetch(static_cast<const S*>(args_.bias) + column_);
    if (!args_.diagonal) return;
    prefetch(static_cast<const S*>(args_.diagonal) + row);
    prefetch(x_[row]);
  }

  __device__ __forceinline__ State reduce(Task task, bool) const {
    const int32_t count = task.end - task.begin;
    const P sum =
        kShuffle ? sum_together(task.begin, count) : sum_alone(task.begin, active_ ? count : 0);
    State state;
#pragma unroll
    for (int i = 0; i < kVector; ++i) state.v[i] = sum.v[i];
    return state;
  }

  __device__ __forceinline__ void merge(State& state, const State& later) const { state += later; }

  __device__ __forceinline__ void finish(int32_t row, const State& state) {
    if (!active_) return;
    P sum = P::from(state.v);
    if (args_.diagonal) {
      const S own = __ldg(static_cast<const S*>(args_.diagonal) + row);
      const typename P::Bits features = x_.load(row);
      if (own != 0) sum.add_scaled(own, P::unpack(features));
    }
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      if (args_.bias) sum.v[i] += __ldg(static_cast<const S*>(args_.bias) + column_ + i);
      if (args_.relu && sum.v[i] < 0) sum.v[i] = 0;  // NaN passes through
    }
    sum.store(static_cast<T*>(args_.out) + row * args_.width + column_, launch_.stream);
  }
};

template <class T, int kVector>
void launch_spmm(const SpmmArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  require(launch.unroll == 4 || launch.unroll == 8, "unroll must be 4 or 8");
  require(!launch.shuffle || launch.lanes >= launch.unroll,
          "shuffle needs lanes of at least unroll");
  using Plain = Sum<T, kVector, 4, false>;
  const auto variant = launch.shuffle
                           ? (launch.unroll == 4 ? for_rows<Sum<T, kVector, 4, true>, Plain>
                                                 : for_rows<Sum<T, kVector, 8, true>, Plain>)
                           : (launch.unroll == 4 ? for_rows<Plain, Plain>
                                                 : for_rows<Sum<T, kVector, 8, false>, Plain>);
  variant(args, plan, launch, column_tiles(args.width, launch), queue);
}

}  // namespace

int64_t scratch_width(const SpmmArgs& args, const Launch& launch) {
  return column_tiles(args.width, launch) * launch.lanes * launch.vector;
}

void run(const SpmmArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  with_vector(args.dtype, launch.vector, [&](auto vector) {
    using V = decltype(vector);
    launch_spmm<typename V::Type, V::kVector>(args, plan, launch, queue);
  });
}

}  // namespace gcn::cuda
