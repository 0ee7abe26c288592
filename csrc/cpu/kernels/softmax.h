// The softmax over a row's edges, compiled once for each instruction set.
#pragma once

#include "heads.h"

namespace gcn::cpu {
namespace {

// Turns numbers that are at most 0 into their exponentials. The array has Space::kSpare to spare.
template <class S, int W>
__attribute__((noinline)) void exponentiate(int64_t count, S* numbers) {
  using V = Simd<S, W>;
  static_assert(4 * W <= Space::kSpare);
  for (int i = 0; i < 4 * W; i += W) V::store(numbers + count + i, V::splat(0));
  for (S* at = numbers; at < numbers + count; at += 4 * W) {
    typename V::Vec x[] = {V::load(at), V::load(at + W), V::load(at + 2 * W), V::load(at + 3 * W)};
    exp_of_negative<S, W>(x);
    GCN_UNROLL
    for (int i = 0; i < 4; ++i) V::store(at + i * W, x[i]);
  }
}

// The largest score and the sum of exponentials, for each run of a batch and each head.
template <class S, int W>
class RunSoftmax {
  // Finite, so that a score of -inf gets a weight of 0 and not NaN.
  static constexpr S kLowest = sizeof(S) == 4 ? -__FLT_MAX__ : -__DBL_MAX__;
  const int64_t heads_;

  template <class Vec>
  static GCN_INLINE Vec reciprocal(Vec total) {
    return total == 0 ? Vec{} : 1 / total;
  }

 public:
  S *const peak, *const total, *const share;  // [runs, heads]; a share is 1 / total in a whole row
  S *const row_peak, *const row_total;        // [heads], of a long row so far
  S* const shrink;  // [2, heads]: the factors on a long row's earlier weights, and on the latest

  RunSoftmax(int64_t heads, Space& space)
      : heads_(heads),
        peak(space.rows<S>(heads)),
        total(space.rows<S>(heads)),
        share(space.rows<S>(heads)),
        row_peak(space.take<S>(heads)),
        row_total(space.take<S>(heads)),
        shrink(space.take<S>(2 * heads + Space::kSpare)) {}

  // Turns scores [edges, heads] into exp(score - peak).
  void weigh(const Batch& batch, S* scores) const {
    const int64_t heads = heads_, count = batch.edges;
    const uint32_t* const run = batch.run;
    S *const peaks = peak, *const totals = total, *const shares = share;
    // Capping a running value restarts it at a run's first edge, without a branch to mispredict.
    S peak_cap[kMaxBatch + 1], total_cap[kMaxBatch + 1];
    for (int k = 0; k < count; ++k) peak_cap[k] = total_cap[k] = __builtin_inf();
    for (int r = 0; r < batch.runs; ++r)
      peak_cap[batch.list[r].begin] = kLowest, total_cap[batch.list[r].begin] = 0;
    for_lanes<S, W>(batch.runs * heads, [=](auto v, int64_t n) {
      v.store(peaks + n, v.splat(kLowest)), v.store(totals + n, v.splat(0));
    });

    for_lanes<S, W>(heads, [&](auto v, int64_t h) {
      auto top = v.splat(kLowest);
      for (int64_t k = 0; k < count; ++k) {
        top = v.larger(v.load(scores + k * heads + h), v.smaller(top, v.splat(peak_cap[k])));
        v.store(peaks + run[k] * heads + h, top);
      }
    });
    for_numbers<S, W>(count, heads, [=](auto v, int64_t k, int64_t n, int64_t h) {
      v.store(scores + n, v.load(scores + n) - v.load(peaks + run[k] * heads + h));
    });
    exponentiate<S, W>(count * heads, scores);
    for_lanes<S, W>(heads, [&](auto v, int64_t h) {
      auto sum = v.splat(0);
      for (int64_t k = 0; k < count; ++k) {  // the cap turns a NaN into infinity
        sum = v.smaller(sum, v.splat(total_cap[k])) + v.load(scores + k * heads + h);
        v.store(totals + run[k] * heads + h, sum);
      }
    });
    for_lanes<S, W>(batch.runs * heads, [=](auto v, int64_t n) {
      const auto sum = v.load(totals + n), kept = sum + (sum - sum);  // and this turns it back
      v.store(totals + n, kept), v.store(shares + n, reciprocal(kept));
    });
    for (int r = 0; r < batch.runs; ++r) {
      for (int64_t h = 0; !batch.list[r].is_whole() && h < heads; ++h) shares[r * heads + h] = 1;
    }
  }

  // Takes in the runs of a long row, in order. After the last, row_total is its reciprocal.
  void carry(const Batch& batch, int r) const {
    const int64_t heads = heads_;
    const S *later_peak = peak + r * heads, *later_total = total + r * heads;
    const Run& run = batch.list[r];
    for_lanes<S, W>(heads, [&](auto v, int64_t h) {
      const auto before = run.is_first ? v.splat(kLowest) : v.load(row_peak + h);
      const auto later = v.load(later_peak + h), top = v.larger(later, before);
      v.store(row_peak + h, top), v.store(shrink + h, before - top);
      v.store(shrink + heads + h, later - top);
    });
    exponentiate<S, W>(2 * heads, shrink);
    for_lanes<S, W>(heads, [&](auto v, int64_t h) {
      auto sum = v.load(later_total + h) * v.load(shrink + heads + h);
      if (!run.is_first) sum += v.load(row_total + h) * v.load(shrink + h);
      v.store(row_total + h, run.is_last ? reciprocal(sum) : sum);
    });
  }
};

template <class S, int W>
class SoftmaxKernel {
  const RunSoftmax<S, W> softmax_;
  S *const numbers_, *const again_;
  const int size_;

  // A long row's weights are known only after its last run.
  void write_long_row(const SoftmaxArgs& args, int64_t row) const {
    const S* scores = static_cast<const S*>(args.scores);
    S *const out = static_cast<S*>(args.out), *const numbers = again_;
    const int64_t heads = args.width;
    for_batches<S, W>(args.csr, {row, row + 1, nullptr}, -1, size_, [&](const Batch& batch) {
      for_numbers<S, W>(batch.edges, heads, [&](auto v, int64_t k, int64_t n, int64_t h) {
        v.store(numbers + n,
                v.load(scores + batch.edge[k] * heads + h) - v.load(softmax_.row_peak + h));
      });
      exponentiate<S, W>(batch.edges * heads, numbers);
      for_numbers<S, W>(batch.edges, heads, [&](auto v, int64_t k, int64_t n, int64_t h) {
        v.store(out + batch.edge[k] * heads + h,
                v.load(numbers + n) * v.load(softmax_.row_total + h));
      });
    });
  }

 public:
  SoftmaxKernel(const SoftmaxArgs& args, Space& space)
      : softmax_(args.width, space),
        numbers_(space.rows<S>(args.width)),
        again_(space.rows<S>(args.width)),
        size_(space.batch) {}

  void run(const SoftmaxArgs& args, const Share& share) {
    const S *scores = static_cast<const S*>(args.scores), *shares = softmax_.share;
    S *const out = static_cast<S*>(args.out), *const numbers = numbers_;
    const int64_t heads = args.width;
    for_batches<S, W>(args.csr, share, -1, size_, [&](const Batch& batch) {
      const uint32_t *edge = batch.edge, *run = batch.run;
      for_numbers<S, W>(batch.edges, heads, [=](auto v, int64_t k, int64_t n, int64_t h) {
        v.store(numbers + n, v.load(scores + edge[k] * heads + h));
      });
      softmax_.weigh(batch, numbers);
      for_numbers<S, W>(batch.edges, heads, [=](auto v, int64_t k, int64_t n, int64_t h) {
        v.store(out + edge[k] * heads + h,
                v.load(numbers + n) * v.load(shares + run[k] * heads + h));
      });
      for (int r = 0; r < batch.runs; ++r) {
        if (batch.list[r].is_whole()) continue;
        softmax_.carry(batch, r);
        if (batch.list[r].is_last) write_long_row(args, batch.list[r].row);
      }
    });
  }
};

}  // namespace
}  // namespace gcn::cpu
