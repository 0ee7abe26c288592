// The softmax over each row's edges, with a lane to each head. One pass finds the statistics, and a
// second writes the weights.
#include "heads.cuh"

namespace gcn::cuda {
namespace {

template <class S, bool kWrites>
class Softmax {
  const SoftmaxArgs& args_;
  const int64_t head_;

  __device__ __forceinline__ S* statistics(int64_t row) const {
    return static_cast<S*>(args_.statistics) + 2 * row * args_.width + head_;
  }

 public:
  using Args = SoftmaxArgs;
  using State = Values<S, 2>;  // the largest score, and the sum of exponentials
  static constexpr int kBlocksPerSm = 4;

  __device__ __forceinline__ Softmax(const Args& args, const Launch&, Lane lane)
      : args_(args), head_((lane.tile << lane.bits) + lane.index) {}

  __device__ __forceinline__ void open(int32_t) {}

  __device__ __forceinline__ State reduce(Task task, bool) const {
    State state = {{kLowest<S>, 0}};
    if (task.row < 0 || head_ >= args_.width) return state;
    if (kWrites) state = {{statistics(task.row)[0], statistics(task.row)[args_.width]}};
#pragma unroll 4
    for (int64_t k = task.begin; k < task.end; ++k) {
      const int64_t place = edge_of(args_.csr, k) * args_.width + head_;
      const S score = number_at<S>(args_.scores, place);
      if (kWrites) {
        static_cast<S*>(args_.out)[place] = std::exp(score - state.v[0]) * state.v[1];
      } else {
        merge(state, {{score, 1}});
      }
    }
    return state;
  }

  __device__ __forceinline__ void merge(State& state, const State& later) const {
    if (!kWrites) merge_softmax(state.v[0], state.v[1], later.v[0], later.v[1]);
  }

  __device__ __forceinline__ void finish(int32_t row, const State& state) const {
    if (kWrites || head_ >= args_.width) return;
    statistics(row)[0] = state.v[0],
    statistics(row)[args_.width] = state.v[1] == 0 ? 0 : 1 / state.v[1];
  }
};

HeadLayout layout_of(const SoftmaxArgs& args, Launch launch) {
  launch.vector = 1;
  return {args.dtype, static_cast<int32_t>(args.width), args.width, launch};
}

template <class S>
void launch_softmax(const SoftmaxArgs& args, Plan plan, const HeadLayout& layout, Queue queue) {
  for_rows<Softmax<S, false>>(args, plan, layout.launch, layout.tiles, queue);
  plan.num_hubs = 0;  // there is nothing to merge
  for_rows<Softmax<S, true>, Softmax<S, false>>(args, plan, layout.launch, layout.tiles, queue);
}

}  // namespace

int64_t scratch_width(const SoftmaxArgs& args, const Launch& launch) {
  return layout_of(args, launch).scratch_width(2);
}

void run(const SoftmaxArgs& args, const Plan& plan, const Launch& launch, Queue queue) {
  const bool wide = args.dtype == Dtype::kFloat64;
  (wide ? launch_softmax<double> : launch_softmax<float>)(args, plan, layout_of(args, launch),
                                                          queue);
}

}  // namespace gcn::cuda
