// The statistics of each row's messages. A lane owns one column of a row, and takes the entries in
// order. In the backward pass, the lane that has summarised a short row also writes its gradients.
// A long row's summary is stored, for a second launch that shares out the writing.
#include "../summary.h"
#include "heads.cuh"

namespace gcn::cuda {
namespace {

template <class S>
struct Math {
  using Number = S;
  using Value = S;
  static __device__ __forceinline__ S exp_of_negative(S v) { return std::exp(v); }
  static __device__ __forceinline__ S sqrt(S v) { return std::sqrt(v); }
};

template <class To, class From>
__device__ __forceinline__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ __forceinline__ int64_t column_of(Lane lane) {
  return (lane.tile << lane.bits) + lane.index;
}

// All of a reducer but its `finish`.
template <class S, class Arguments>
class Summariser {
 protected:
  using M = Math<S>;
  const Arguments& args_;
  const int64_t column_;
  const bool active_;
  Frame<M> frame_ = {};
  int32_t begin_ = 0, end_ = 0;  // of the whole row

  __device__ __forceinline__ S input(int64_t k) const {
    const Rows &x = args_.x, &edge = args_.edge;
    const S own =
        edge.data ? number_at<S>(edge.data, edge_of(args_.csr, k) * edge.stride + column_) : 0;
    return x.data ? number_at<S>(x.data, __ldg(args_.csr.col + k) * x.stride + column_) + own : own;
  }

  // Of this lane's column, in a row of the result.
  __device__ __forceinline__ int64_t column_in_result(int place) const {
    const int64_t channels = args_.width / args_.heads;
    return column_ + (column_ / channels * (args_.statistics - 1) + place) * channels;
  }

 public:
  using Args = Arguments;
  using State = Values<S, kSummarySize>;  // a Summary, which starts with its count
  static constexpr int kBlocksPerSm = sizeof(S) == 4 ? 2 : 1;

  __device__ __forceinline__ Summariser(const Args& args, const Launch&, Lane lane)
      : args_(args), column_(column_of(lane)), active_(column_ < args.width) {
    if (active_ && args.temperature)
      frame_.set_temperature(number_at<S>(args.temperature, column_));
  }

  __device__ __forceinline__ void open(int32_t row) {
    begin_ = __ldg(args_.csr.rowptr + row), end_ = __ldg(args_.csr.rowptr + row + 1);
    if (active_ && begin_ < end_ && wants_spread(args_))
      frame_.origin = message_of<M>(args_, input(begin_));
  }

  __device__ __forceinline__ State reduce(Task task, bool) const {
    State state = {};
#pragma unroll 2
    for (int64_t k = task.begin; active_ && k < task.end; ++k) {
      const S m = message_of<M>(args_, input(k)), zero = m - m;  // or NaN, unless m is finite
      const Summary<M> one = {1, m, m - frame_.origin, zero, m, 1, m, 1, frame_.sign * m, 1, zero};
      merge(state, bits_as<State>(one));
    }
    return state;
  }

  __device__ __forceinline__ void merge(State& state, const State& later) const {
    if (state.v[0] == 0) {
      state = later;
    } else if (later.v[0] != 0) {
      auto summary = bits_as<Summary<M>>(state);
      summary.merge(args_, frame_, bits_as<Summary<M>>(later));
      state = bits_as<State>(summary);
    }
  }
};

template <class S>
struct Forward : Summariser<S, SummariseArgs> {
  using Base = Summariser<S, SummariseArgs>;
  using Base::args_;
  using Base::Base;

  __device__ __forceinline__ void finish(int32_t row, const typename Base::State& state) const {
    if (!this->active_) return;
    S* const out = static_cast<S*>(args_.out) + int64_t{row} * args_.statistics * args_.width;
    bits_as<Summary<Math<S>>>(state).results(args_, this->frame_, [&](int place, S value) {
      out[this->column_in_result(place)] = state.v[0] == 0 ? 0 : value;
    });
  }
};

struct BackwardArgs : SummariseBackwardArgs {
  int32_t chunk;
};

template <class S>
struct Backward : Summariser<S, BackwardArgs> {
  using Base = Summariser<S, BackwardArgs>;
  using Base::args_;
  using Base::Base;
  using Base::column_;

  __device__ __forceinline__ bool is_long() const {
    return this->end_ - this->begin_ > args_.chunk;
  }

  // No two long rows begin within the same chunk of entries.
  __device__ __forceinline__ S& stored(int field) const {
    const int64_t slot = this->begin_ / args_.chunk;
    return static_cast<S*>(args_.long_rows)[(slot * kSummarySize + field) * args_.width + column_];
  }

  // Returns these entries' share of the temperature's gradient.
  __device__ __forceinline__ S write(Task task, const typename Base::State& state) const {
    const auto slopes =
        Slopes<Math<S>>::of(args_, this->frame_, bits_as<Summary<Math<S>>>(state), [&](int place) {
          return number_at<S>(args_.grad.data,
                              task.row * args_.grad.stride + this->column_in_result(place));
        });
    S sum = 0;
#pragma unroll 2
    for (int64_t k = task.begin; k < task.end; ++k) {
      static_cast<S*>(args_.d_edge)[edge_of(args_.csr, k) * args_.width + column_] =
          slopes.at(args_, this->input(k), sum);
    }
    return sum;
  }

  __device__ __forceinline__ void write_temperature(int32_t row, S sum) const {
    if (args_.d_temperature)
      static_cast<S*>(args_.d_temperature)[row * args_.width + column_] = sum;
  }

  __device__ __forceinline__ void finish(int32_t row, const typename Base::State& state) const {
    if (!this->active_) return;
    if (!is_long())
      return write_temperature(row, write({row, this->begin_, this->end_, -1}, state));
#pragma unroll
    for (int field = 0; field < kSummarySize; ++field) stored(field) = state.v[field];
  }
};

template <class S>
struct LongRowsBackward : Backward<S> {
  using Backward<S>::Backward;
  using State = Values<S, 1>;  // of the temperature's gradient

  __device__ __forceinline__ State reduce(Task task, bool) const {
    if (!this->active_ || !this->is_long()) return {};
    typename Backward<S>::State summary;
#pragma unroll
    for (int field = 0; field < kSummarySize; ++field) summary.v[field] = this->stored(field);
    return {{this->write(task, summary)}};
  }

  __device__ __forceinline__ void merge(State& state, const State& later) const { state += later; }

  __device__ __forceinline__ void finish(int32_t row, const State& state) const {
    if (this->active_ && this->is_long()) this->write_temperature(row, state.v[0]);
  }
};

// One launch finds each row's sum, and a second writes the gradients.
template <class S, bool kWrites>
class SoftmaxBackward {
  const SoftmaxBackwardArgs& args_;
  const int64_t column_;

  __device__ __forceinline__ S& sum_of(int64_t row) const {
    return static_cast<S*>(args_.sums)[row * args_.width + column_];
  }

 public:
  using Args = SoftmaxBackwardArgs;
  using State = Values<S, 1>;
  static constexpr int kBlocksPerSm = 4;

  __device__ __forceinline__ SoftmaxBackward(const Args& args, const Launch&, Lane lane)
      : args_(args), column_(column_of(lane)) {}

  __device__ __forceinline__ void open(int32_t) {}

  __device__ __forceinline__ State reduce(Task task, bool) const {
    if (task.row < 0 || column_ >= args_.width) return {};
    S sum = kWrites ? sum_of(task.row) : 0;
#pragma unroll 4
    for (int64_t k = task.begin; k < task.end; ++k) {
      const int64_t edge = edge_of(args_.csr, k), place = edge * args_.width + column_;
      const S weight = number_at<S>(args_.weights, place);
      const S grad = number_at<S>(args_.grad.data, edge * args_.grad.stride + column_);
      if (kWrites) {
        static_cast<S*>(args_.out)[place] = weight * (grad - sum);
      } else {
        sum += weight * grad;
      }
    }
    return {{sum}};
  }

  __device__ __forceinline__ void merge(State& state, const State& later) const { state += later; }

  __device__ __forceinline__ void finish(int32_t row, const State& state) const {
    if (!kWrites && column_ < args_.width) sum_of(row) = state.v[0];
  }
};

template <class S>
using SoftmaxSums = SoftmaxBackward<S, false>;
template <class S>
using SoftmaxGradients = SoftmaxBackward<S, true>;

template <class S>
using Winner = std::conditional_t<sizeof(S) == 4, int32_t, int64_t>;

template <class S>
class Winners {
  const WinnersArgs& args_;
  const int64_t column_;

 public:
  using Args = WinnersArgs;
  using State = Values<S, 2>;  // sign * the best value, and the bits of its edge's number
  static constexpr int kBlocksPerSm = 4;

  __device__ __forceinline__ Winners(const Args& args, const Launch&, Lane lane)
      : args_(args), column_(column_of(lane)) {}

  __device__ __forceinline__ void open(int32_t) {}

  __device__ __forceinline__ State reduce(Task task, bool) const {
    State state = {{static_cast<S>(args_.floor), bits_as<S>(Winner<S>{args_.csr.entries})}};
#pragma unroll 4
    for (int64_t k = task.begin; column_ < args_.width && k < task.end; ++k) {
      const auto edge = static_cast<Winner<S>>(edge_of(args_.csr, k));
      const S value = number_at<S>(args_.values.data, edge * args_.values.stride + column_);
      merge(state, {{static_cast<S>(args_.sign) * value, bits_as<S>(edge)}});
    }
    return state;
  }

  __device__ __forceinline__ void merge(State& state, const State& later) const {
    if (later.v[0] > state.v[0]) state = later;
  }

  __device__ __forceinline__ void finish(int32_t row, const State& state) const {
    if (column_ >= args_.width) return;
    const auto winner = bits_as<Winner<S>>(state.v[1]);
    const int64_t place = row * args_.width + column_;
    static_cast<Winner<S>*>(args_.winners)[place] = winner;
    static_cast<S*>(args_.best)[place] =
        winner == args_.csr.entries ? 0 : static_cast<S>(args_.sign) * state.v[0];
  }
};

// It only writes, so there is nothing to merge.
template <class S>
class Award {
  const AwardArgs& args_;
  const int64_t column_;

 public:
  using Args = AwardArgs;
  using State = Values<S, 1>;
  static constexpr int kBlocksPerSm = 4;

  __device__ __forceinline__ Award(const Args& args, const Launch&, Lane lane)
      : args_(args), column_(column_of(lane)) {}

  __device__ __forceinline__ void open(int32_t) {}

  __device__ __forceinline__ State reduce(Task task, bool) const {
    if (task.row < 0 || column_ >= args_.width) return {};
    const int64_t place = task.row * args_.width + column_;
    const S value = number_at<S>(args_.values, place);
    const Winner<S> winner = static_cast<const Winner<S>*>(args_.winners)[place];
#pragma unroll 4
    for (int64_t k = task.begin; k < task.end; ++k) {
      const int64_t edge = edge_of(args_.csr, k);
      static_cast<S*>(args_.out)[edge * args_.width + column_] = edge == winner ? value : 0;
    }
    return {};
  }

  __device__ __forceinline__ void merge(State&, const State&) const {}
  __device__ __forceinline__ void finish(int32_t, const State&) const {}
};

// A lane for each column.
template <class Args>
HeadLayout layout_of(const Args& args, Launch launch) {
  launch.vector = 1;
  return {args.dtype, 1, args.width, launch};
}

template <template <class> class Reducer, class Args>
void for_columns(const Args& args, const Plan& plan, const Launch& launch, Queue queue) {
  const HeadLayout layout = layout_of(args, launch);
  (args.dtype == Dtype::kFloat64
       ? for_rows<Reducer<double>>
       : for_rows<Reducer<float>>)(args, plan, layout.launch, layout.tiles, queue);
}

}  // namespace

int64_t scratch_width(const Groups& args, const Launch& launch) {
  return layout_of(args, launch).scratch_width(kSummarySize);
}

int64_t scratch_width(const SoftmaxBackwardArgs& args, const Launch& launch) {
  return layout_of(args, launch).scratch_width(1);
}

int64_t scratch_width(const WinnersArgs& args, const Launch& launch) {
  return layout_of(args, launch).scratch_width(2);
}

int64_t scratch_width(const AwardArgs& args, const Launch& launch) {
  return layout_of(args, launch).scratch_width(1);
}

void run(const SummariseArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  for_columns<Forward>(args, plan, launch, queue);
}

void run(const SummariseBackwardArgs& given, const Plan& plan, const Launch& launch, Queue queue) {
  const BackwardArgs args = {given, plan.chunk};
  for_columns<Backward>(args, plan, launch, queue);
  if (plan.num_segments > 0) for_columns<LongRowsBackward>(args, plan, launch, queue);
}

void run(const SoftmaxBackwardArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  for_columns<SoftmaxSums>(args, plan, launch, queue);
  for_columns<SoftmaxGradients>(args, plan, launch, queue);
}

void run(const WinnersArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  for_columns<Winners>(args, plan, launch, queue);
}

void run(const AwardArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  for_columns<Award>(args, plan, launch, queue);
}

}  // namespace gcn::cuda
