// Attention in one pass. A head's lanes add up each edge's score together, and each then keeps an
// online softmax and the weighted sum of its own pack. Nothing is stored for an edge, so each
// backward pass works the weights out again.
#include "heads.cuh"

namespace gcn::cuda {
namespace {

struct Edge {
  bool exists;  // if not, the lane only takes part in shuffles
  int64_t id;
  int32_t source, target;
};

template <class T, int kVector>
class Scores {
 protected:
  using S = SumType<T>;
  using P = Pack<T, kVector>;
  const Attention& args_;
  const HeadLane<kVector> lane_;
  const int group_bits_;
  const S slope_, scale_;

  __device__ __forceinline__ Scores(const Attention& args, const HeadLayout& layout, Lane lane)
      : args_(args),
        lane_(layout, lane),
        group_bits_(lane.bits),
        slope_(static_cast<S>(args.slope)),
        scale_(args.score == Score::kDot ? 1 / std::sqrt(static_cast<S>(layout.channels)) : 1) {}

  // Calls body(edge) equally often in the whole warp. A row's added loop comes first.
  template <class Body>
  __device__ __forceinline__ void for_edges(Task task, bool leads, bool by_source,
                                            const Body& body) const {
    const Csr& csr = args_.csr;
    const int count = task.end - task.begin, longest = longest_in_warp(count, group_bits_);
    int32_t node = task.row, next = 0;
    int64_t id = int64_t{csr.entries} + task.row, next_id = 0;
    bool exists = leads && task.row < args_.loops;
#pragma unroll 1
    for (int done = 0; done <= longest; ++done) {
      if (done < count)
        next = __ldg(csr.col + task.begin + done), next_id = edge_of(csr, task.begin + done);
      if (done > 0 || args_.loops >= 0)
        body(Edge{exists, id, by_source ? task.row : node, by_source ? node : task.row});
      node = next, id = next_id, exists = done < count && (args_.loops < 0 || next != task.row);
    }
  }

  __device__ __forceinline__ int64_t place(int64_t row) const {
    return row * args_.heads + lane_.head;
  }

  __device__ __forceinline__ P at(Rows rows, int64_t row, int64_t column) const {
    return pack_at<T, kVector>(rows, row, column);
  }

  __device__ __forceinline__ P key(Edge e, int64_t column) const {
    P source = at(args_.source, e.source, column);
    if (args_.edge.data) source.add_scaled(1, at(args_.edge, e.id, column));
    return source;
  }

  __device__ __forceinline__ P value(Edge e, int64_t column) const {
    P value = at(args_.value, e.source, column);
    if (args_.edge.data && args_.score == Score::kDot)
      value.add_scaled(1, at(args_.edge, e.id, column));
    return value;
  }

  // What kGat and kGatV2 pass to their leaky ReLU.
  __device__ __forceinline__ S gat_input(Edge e) const {
    const auto of = [&](Rows rows, int64_t row) {
      return number_at<S>(rows.data, row * rows.stride + lane_.head);
    };
    return of(args_.source, e.source) + (args_.edge.data ? of(args_.edge, e.id) : 0) +
           of(args_.target, e.target);
  }

  __device__ __forceinline__ P gatv2_input(Edge e, int64_t column) const {
    P sum = key(e, column);
    sum.add_scaled(1, at(args_.target, e.target, column));
    return sum;
  }

  __device__ __forceinline__ S leak(S input) const { return input > 0 ? 1 : slope_; }

  __device__ __forceinline__ S score(Edge e) const {
    if (args_.score == Score::kGat) {
      const S input = e.exists ? gat_input(e) : 0;
      return input * leak(input);
    }
    return scale_ * lane_.template dot<S>(e.exists, [&](int64_t column) {
      if (args_.score == Score::kDot) return key(e, column).dot(at(args_.target, e.target, column));
      const P input = gatv2_input(e, column);
      S sum = 0;
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        sum += number_at<S>(args_.att, column + i) * (input.v[i] * leak(input.v[i]));
      return sum;
    });
  }

  __device__ __forceinline__ S dropout(Edge e) const {
    return !args_.keep ? 1 : args_.keep[place(e.id)] ? static_cast<S>(args_.keep_scale) : 0;
  }

  __device__ __forceinline__ S* statistics(int64_t row) const {
    return static_cast<S*>(args_.statistics) + place(2 * row);
  }

  __device__ __forceinline__ void store(void* rows, int64_t row, const P& pack) const {
    if (lane_.active) pack.store(static_cast<T*>(rows) + row * args_.width + lane_.column);
  }

 public:
  static constexpr int kBlocksPerSm = 2;
  __device__ __forceinline__ void open(int32_t) {}
};

template <class T, int kVector>
class Forward : public Scores<T, kVector> {
  using Base = Scores<T, kVector>;
  using Base::lane_;
  using typename Base::P;
  using typename Base::S;
  const AttentionArgs& args_;

 public:
  using Args = WithLayout<AttentionArgs>;
  using State = Values<S, kVector + 2>;  // the sum, the largest score, and the sum of exponentials

  __device__ __forceinline__ Forward(const Args& args, const Launch&, Lane lane)
      : Base(args, args.layout, lane), args_(args) {}

  __device__ __forceinline__ State reduce(Task task, bool leads) const {
    State state = {};
    state.v[kVector] = kLowest<S>;
    this->for_edges(task, leads, false, [&](Edge e) {
      const P value = e.exists ? this->value(e, lane_.column) : P{};  // on its way during the score
      const S score = this->score(e);
      if (!e.exists) return;
      if (args_.scores && lane_.speaks) static_cast<S*>(args_.scores)[this->place(e.id)] = score;
      const auto shrink = merge_softmax<S>(state.v[kVector], state.v[kVector + 1], score, 1);
      const S weight = shrink.v[1] * this->dropout(e);
#pragma unroll
      for (int i = 0; i < kVector; ++i) state.v[i] = state.v[i] * shrink.v[0] + weight * value.v[i];
    });
    return state;
  }

  __device__ __forceinline__ void merge(State& state, const State& later) const {
    const auto shrink = merge_softmax(state.v[kVector], state.v[kVector + 1], later.v[kVector],
                                      later.v[kVector + 1]);
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      state.v[i] = state.v[i] * shrink.v[0] + later.v[i] * shrink.v[1];
  }

  __device__ __forceinline__ void finish(int32_t row, const State& state) const {
    const S share = state.v[kVector + 1] == 0 ? 0 : 1 / state.v[kVector + 1];
    P out = {};
    out.add_scaled(share, P::from(state.v));
    this->store(args_.out, row, out);
    if (lane_.speaks)
      this->statistics(row)[0] = state.v[kVector], this->statistics(row)[args_.heads] = share;
  }
};

template <class T, int kVector>
class Backward : public Scores<T, kVector> {
  using Base = Scores<T, kVector>;
  using Base::lane_;
  using typename Base::P;
  using typename Base::S;
  const AttentionBackwardArgs& args_;

  __device__ __forceinline__ P att() const {
    P att;
#pragma unroll
    for (int i = 0; i < kVector; ++i) att.v[i] = number_at<S>(args_.att, lane_.column + i);
    return att;
  }

  // Adds what the gradient of one edge's score gives to the row's own key and to att.
  __device__ __forceinline__ void add_key_gradient(Edge e, S change, S weight, P& own,
                                                   P& second) const {
    const int64_t column = lane_.column;
    if (args_.score == Score::kGat) {
      const S through = change * this->leak(this->gat_input(e));
      own.v[0] += through;
      if (args_.d_edge && lane_.speaks) static_cast<S*>(args_.d_edge)[this->place(e.id)] = through;
      return;
    }
    P d_edge = {};
    if (args_.score == Score::kGatV2) {
      const P input = this->gatv2_input(e, column), factor = att();
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const S through = change * this->leak(input.v[i]);
        own.v[i] += d_edge.v[i] = through * factor.v[i];
        if (!args_.by_source) second.v[i] += through * input.v[i];
      }
    } else {
      own.add_scaled(change, args_.by_source ? this->at(args_.target, e.target, column)
                                             : this->key(e, column));
      if (args_.d_edge) {
        d_edge.add_scaled(change, this->at(args_.target, e.target, column));
        d_edge.add_scaled(weight, this->at(args_.grad, e.target, column));
      }
    }
    if (args_.d_edge) this->store(args_.d_edge, e.id, d_edge);
  }

 public:
  using Args = WithLayout<AttentionBackwardArgs>;
  using State = Values<S, 2 * kVector>;  // for d_own and d_second
  static constexpr int kBlocksPerSm = kVector == 8 ? 1 : 2;

  __device__ __forceinline__ Backward(const Args& args, const Launch&, Lane lane)
      : Base(args, args.layout, lane), args_(args) {}

  __device__ __forceinline__ State reduce(Task task, bool leads) const {
    const bool by_source = args_.by_source;
    S* const deltas = static_cast<S*>(args_.delta);
    const S own_delta = lane_.template dot<S>(!by_source && task.row >= 0, [&](int64_t column) {
      return this->at(args_.grad, task.row, column).dot(this->at(args_.out, task.row, column));
    });
    if (!by_source && leads && lane_.speaks) deltas[this->place(task.row)] = own_delta;

    P own = {}, second = {};
    this->for_edges(task, leads, by_source, [&](Edge e) {
      const S score = this->score(e);
      const S d_weight = lane_.template dot<S>(e.exists, [&](int64_t column) {
        return this->at(args_.grad, e.target, column).dot(this->value(e, column));
      });
      if (!e.exists) return;
      const S* statistics = this->statistics(e.target);
      const S below = score - __ldg(statistics), kept = this->dropout(e);
      const S share = std::exp(below > 0 ? 0 : below) * __ldg(statistics + args_.heads);
      S change =
          share * (kept * d_weight - (by_source ? deltas[this->place(e.target)] : own_delta));
      if (args_.d_scores) change += number_at<S>(args_.d_scores, this->place(e.id));
      add_key_gradient(e, change * this->scale_, share * kept, own, second);
      if (by_source) second.add_scaled(share * kept, this->at(args_.grad, e.target, lane_.column));
    });
    State state;
#pragma unroll
    for (int i = 0; i < kVector; ++i) state.v[i] = own.v[i], state.v[kVector + i] = second.v[i];
    return state;
  }

  __device__ __forceinline__ void merge(State& state, const State& later) const { state += later; }

  __device__ __forceinline__ void finish(int32_t row, const State& state) const {
    if (args_.score != Score::kGat) {
      this->store(args_.d_own, row, P::from(state.v));
    } else if (lane_.speaks) {
      static_cast<S*>(args_.d_own)[this->place(row)] = state.v[0];
    }
    if (args_.by_source) return this->store(args_.d_second, row, P::from(state.v + kVector));
    if (!args_.d_second || !lane_.active) return;
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      static_cast<S*>(args_.d_second)[row * args_.width + lane_.column + i] = state.v[kVector + i];
  }
};

}  // namespace

int64_t scratch_width(const Attention& args, const Launch& launch) {
  const HeadLayout layout(args.dtype, args.heads, args.width, launch);
  return layout.scratch_width(2 * layout.launch.vector + 1);
}

void run(const AttentionArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  for_rows_by_head<Forward>(args, plan, launch, queue);
}

void run(const AttentionBackwardArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  for_rows_by_head<Backward>(args, plan, launch, queue);
}

}  // namespace gcn::cuda
