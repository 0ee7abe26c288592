// The arithmetic of the statistics in statistics.h, for one column on a GPU and several on the CPU.
//
// Math has the types Number and Value, which is a Number or a vector of them, and the functions
// exp_of_negative and sqrt.
#pragma once

#include "statistics.h"

#ifdef __CUDACC__
#define GCN_SHARED __device__ __forceinline__
#else
#define GCN_SHARED inline __attribute__((always_inline))
#endif

namespace gcn {
namespace {  // each instruction set must keep its own copy

GCN_SHARED int place_of(const Groups& args, Statistic which) {
  return args.place[static_cast<int>(which)];
}

GCN_SHARED bool wants(const Groups& args, Statistic which) { return place_of(args, which) >= 0; }

GCN_SHARED bool wants_spread(const Groups& args) {
  return wants(args, Statistic::kVariance) || wants(args, Statistic::kDeviation);
}

template <class Math, class V = typename Math::Value>
GCN_SHARED V message_of(const Groups& args, V input) {
  return args.relu ? (input < 0 ? V{} : input) + static_cast<typename Math::Number>(args.offset)
                   : input;
}

// What all the messages of a row are measured against.
template <class Math, class V = typename Math::Value>
struct Frame {
  V origin;      // the row's first message; differences from it keep the digits of close values
  V sign, heat;  // the temperature is their product, and the heat is not negative

  GCN_SHARED void set_temperature(V temperature) {
    sign = temperature < 0 ? V{} - 1 : V{} + 1, heat = sign * temperature;
  }
};

// Of some of a row's messages. Only the fields that the wanted statistics need have a meaning.
template <class Math, class V = typename Math::Value>
struct Summary {
  V count, sum;
  V mean, squares;  // of message - origin, and the sum of the squared distances from that mean
  V least, least_ties, most, most_ties;
  // With gap = sign * message - peak, which is at most 0, and weight = exp(heat * gap), these are
  // the sums of weight and of weight * gap.
  V peak, total, lean;

  // Neither may be empty.
  GCN_SHARED void merge(const Groups& args, const Frame<Math>& frame, const Summary& later) {
    if (wants_spread(args)) {
      const V step = later.mean - mean, share = later.count / (count + later.count);
      mean += step * share, squares += later.squares + step * step * share * count;
    }
    count += later.count, sum += later.sum;
    if (wants(args, Statistic::kMin))
      keep(later.least < least, least, least_ties, later.least, later.least_ties);
    if (wants(args, Statistic::kMax))
      keep(later.most > most, most, most_ties, later.most, later.most_ties);
    if (wants(args, Statistic::kSoftmaxSum)) {
      const auto rises = later.peak > peak;
      const V gap = rises ? peak - later.peak : later.peak - peak;
      const V factor = Math::exp_of_negative(frame.heat * gap);
      const V low_total = rises ? total : later.total, low_lean = rises ? lean : later.lean;
      total = (rises ? later.total : total) + factor * low_total;
      lean = (rises ? later.lean : lean) + factor * (low_lean + gap * low_total);
      peak = rises ? later.peak : peak;
    }
  }

  GCN_SHARED V deviation() const {
    const V root = Math::sqrt(squares / count);
    return root <= static_cast<typename Math::Number>(0.0031622776601683794) ? V{} : root;
  }

  // Calls write(place, value) for each wanted statistic.
  template <class Write>
  GCN_SHARED void results(const Groups& args, const Frame<Math>& frame, const Write& write) const {
    if (wants(args, Statistic::kSum)) write(place_of(args, Statistic::kSum), sum);
    if (wants(args, Statistic::kMean)) write(place_of(args, Statistic::kMean), sum / count);
    if (wants(args, Statistic::kMin)) write(place_of(args, Statistic::kMin), least);
    if (wants(args, Statistic::kMax)) write(place_of(args, Statistic::kMax), most);
    if (wants(args, Statistic::kVariance))
      write(place_of(args, Statistic::kVariance), squares / count);
    if (wants(args, Statistic::kDeviation))
      write(place_of(args, Statistic::kDeviation), deviation());
    if (wants(args, Statistic::kSoftmaxSum))
      write(place_of(args, Statistic::kSoftmaxSum), frame.sign * (peak + lean / total));
  }

 private:
  template <class Mask>
  static GCN_SHARED void keep(Mask beats, V& best, V& ties, V other, V other_ties) {
    ties = beats ? other_ties : other == best ? ties + other_ties : ties;
    best = other == other ? (beats ? other : best) : other;  // a NaN then stays
  }
};

// How the gradients of a row's statistics reach each of its messages.
template <class Math, class V = typename Math::Value>
struct Slopes {
  Frame<Math> frame;
  V constant, slope, mean;  // constant + slope * (message - origin - mean)
  V least, least_share, most, most_share;
  V peak, centre, scale;  // the weighted mean of the gaps, and the gradient over the total weight

  // grad(place) gives the gradient of a statistic.
  template <class Grad>
  static GCN_SHARED Slopes of(const Groups& args, const Frame<Math>& frame, const Summary<Math>& s,
                              const Grad& grad) {
    Slopes to = {frame, V{}, V{}, s.mean, s.least, V{}, s.most, V{}, s.peak, V{}, V{}};
    if (wants(args, Statistic::kSum)) to.constant = grad(place_of(args, Statistic::kSum));
    if (wants(args, Statistic::kMean))
      to.constant += grad(place_of(args, Statistic::kMean)) / s.count;
    if (wants(args, Statistic::kVariance))
      to.slope = 2 * grad(place_of(args, Statistic::kVariance)) / s.count;
    if (wants(args, Statistic::kDeviation)) {
      const V root = s.deviation();
      to.slope += root == 0 ? V{} : grad(place_of(args, Statistic::kDeviation)) / (root * s.count);
    }
    // In PyG, the zero that the output starts from is one more tie.
    if (wants(args, Statistic::kMin))
      to.least_share =
          grad(place_of(args, Statistic::kMin)) / (s.least == 0 ? s.least_ties + 1 : s.least_ties);
    if (wants(args, Statistic::kMax))
      to.most_share =
          grad(place_of(args, Statistic::kMax)) / (s.most == 0 ? s.most_ties + 1 : s.most_ties);
    if (wants(args, Statistic::kSoftmaxSum))
      to.centre = s.lean / s.total,
      to.scale = grad(place_of(args, Statistic::kSoftmaxSum)) / s.total;
    return to;
  }

  // The gradient of one edge's input. Its share of the temperature's is added to `d_temperature`.
  GCN_SHARED V at(const SummariseBackwardArgs& args, V input, V& d_temperature) const {
    const V message = message_of<Math>(args, input);
    V grad = constant;
    if (wants_spread(args)) grad += slope * (message - frame.origin - mean);
    if (wants(args, Statistic::kMin)) grad += message == least ? least_share : V{};
    if (wants(args, Statistic::kMax)) grad += message == most ? most_share : V{};
    if (wants(args, Statistic::kSoftmaxSum)) {
      const V gap = frame.sign * message - peak, distance = gap - centre;
      const V direct = scale * Math::exp_of_negative(frame.heat * gap);
      const V moved = args.fixed_weights ? V{} : direct * distance;
      grad += direct + frame.heat * moved, d_temperature += moved * distance;
    }
    return args.relu ? (input <= 0 ? V{} : grad) : grad;
  }
};

}  // namespace
}  // namespace gcn
