// The softmax over a row's edges, compiled once for each instruction set.
#pragma once

#include "heads.h"

namespace gcn::cpu {
namespace {

// Each head's largest score and sum of exponentials, brought up to date chunk by chunk.
template <class S, int W>
class OnlineSoftmax {
  using V = Simd<S, W>;
  using Vec = typename V::Vec;
  const int padded_, period_;

  // Lanes that are `padded_` apart hold the same head.
  template <int kDistance = W / 2, class Combine>
  GCN_INLINE Vec across_edges(Vec v, const Combine& combine) const {
    if constexpr (kDistance > 0) {
      if (kDistance >= padded_) {
        return across_edges<kDistance / 2>(
            combine(v, shuffle(v, v, [](int i) { return i ^ kDistance; })), combine);
      }
    }
    return v;
  }

 public:
  S *const peak, *const total;
  S* const shrink;  // what the latest chunk did to the weights before it

  OnlineSoftmax(int padded, Space& space)
      : padded_(padded),
        period_(padded > W ? padded : W),
        peak(space.take<S>(period_)),
        total(space.take<S>(period_)),
        shrink(space.take<S>(period_)) {}

  void start() {
    // Finite, so that a score of -inf gets a weight of 0 and not NaN.
    constexpr S kLowest = sizeof(S) == 4 ? -__FLT_MAX__ : -__DBL_MAX__;
    for (int c = 0; c < period_; c += W)
      V::store(peak + c, V::splat(kLowest)), V::store(total + c, Vec{});
  }

  // Turns scores [count, padded] into exp(score - peak).
  void add(int count, S* scores) {
    const auto larger = [](Vec a, Vec b) { return b > a ? b : a; };
    const int end = count * padded_;
    S place[W];
    for (int i = 0; i < W; ++i) place[i] = i;
    const auto load = [&](int i) {
      return V::load(place) < static_cast<S>(end - i) ? V::load(scores + i)
                                                      : V::splat(-__builtin_inf());
    };
    for (int c = 0; c < period_; c += W) {
      const Vec before = V::load(peak + c);
      Vec top = before, sum = {};
      for (int i = c; i < end; i += period_) top = larger(top, load(i));
      top = across_edges(top, larger);
      for (int i = c; i < end; i += period_) {
        const Vec weight = exp_of_negative<S, W>(load(i) - top);
        V::store(scores + i, weight), sum += weight;
      }
      const Vec factor = exp_of_negative<S, W>(before - top);
      V::store(peak + c, top), V::store(shrink + c, factor);
      V::store(total + c, V::fma(V::load(total + c), factor, sum));
    }
  }

  // Turns `total` into its reciprocal, or into 0 where no edge has any weight.
  void finish() {
    for (int c = 0; c < period_; c += W) {
      const Vec sum = across_edges(V::load(total + c), [](Vec a, Vec b) { return a + b; });
      V::store(total + c, sum == 0 ? Vec{} : 1 / sum);
    }
  }
};

// Turns numbers that are at most 0 into their exponentials. The array has a vector to spare.
template <class S, int W>
GCN_INLINE void exponentiate(int count, S* numbers) {
  using V = Simd<S, W>;
  for (int i = 0; i < count; i += W) {
    const auto x = V::load(numbers + i);  // padding may hold anything
    V::store(numbers + i, exp_of_negative<S, W>(x > 0 ? typename V::Vec{} : x));
  }
}

template <class S, int W>
class SoftmaxKernel {
  const int heads_, padded_, chunk_;
  OnlineSoftmax<S, W> softmax_;
  S* const numbers_;

 public:
  SoftmaxKernel(const SoftmaxArgs& args, Space& space)
      : heads_(static_cast<int>(args.width)),
        padded_(padded_heads(heads_, W)),
        chunk_(chunk_for(heads_)),
        softmax_(padded_, space),
        numbers_(space.zeros<S>(chunk_ * padded_ + W)) {}

  void run(const SoftmaxArgs& args, const Share& share) {
    const S* scores = static_cast<const S*>(args.scores);
    S* const out = static_cast<S*>(args.out);
    const auto ahead = [&](int32_t, int64_t edge) {
      prefetch<1>(scores + edge * heads_, 0), prefetch<1, true>(out + edge * heads_, 0);
    };
    const auto each = [&](const Chunk& chunk, const auto& body) {
      for (int k = 0; k < chunk.count; ++k) {
        for_lanes<S, W>(heads_, [&](auto v, int64_t h) {
          body(v, numbers_ + k * padded_ + h, chunk.edge[k] * heads_ + h, h);
        });
      }
    };
    const auto write = [&](const Chunk& chunk) {
      each(chunk, [&](auto v, S* number, int64_t place, int64_t h) {
        v.store(out + place, v.load(number) * v.load(softmax_.total + h));
      });
    };
    for (int64_t row = share.first; row < share.last; ++row) {
      const bool is_short = args.csr.rowptr[row + 1] - args.csr.rowptr[row] <= chunk_;
      softmax_.start();
      for_chunks(args.csr, row, -1, chunk_, ahead, [&](const Chunk& chunk) {
        each(chunk, [&](auto v, S* number, int64_t place, int64_t) {
          v.store(number, v.load(scores + place));
        });
        softmax_.add(chunk.count, numbers_);
        if (is_short) softmax_.finish(), write(chunk);
      });
      if (is_short) continue;
      softmax_.finish();
      for_chunks(args.csr, row, -1, chunk_, ahead, [&](const Chunk& chunk) {
        each(chunk, [&](auto v, S* number, int64_t place, int64_t h) {
          v.store(number, v.load(scores + place) - v.load(softmax_.peak + h));
        });
        exponentiate<S, W>(chunk.count * padded_, numbers_);
        write(chunk);
      });
    }
  }
};

}  // namespace
}  // namespace gcn::cpu
