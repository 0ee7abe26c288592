// The sparse product for rows of features that do not fit in registers.
//
// It adds a few rows of x at a time from end to end, into a sum that stays in L1. Memory gives
// whole rows faster than it gives the same rows a block of columns at a time.
#pragma once

#include "../jobs.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

// Longer rows are summed in segments, so that a hub's rounding error does not grow with its length.
constexpr int32_t kSegment = 1024;

template <class Stored, int kLanes>
class WideRows {
  using T = SumType<Stored>;
  using S = Simd<T, kLanes>;
  static constexpr int kGroup = 4, kInLine = kLine / sizeof(Stored);
  static constexpr int64_t kColumns = 1024;  // at a time
  static constexpr Stored kZeros[kColumns] = {};
  static constexpr T kOnes[kGroup] = {1, 1, 1, 1};

  const Stored* x_;
  int64_t stride_, width_, ahead_;

  // Calls body(place, column) for each line. The last may overlap the one before in the features,
  // but has a place of its own in a row of sums.
  template <class Body>
  GCN_INLINE void for_lines(const Body& body) const {
    const int64_t last = width_ - kInLine;
    for (int64_t place = 0; place < last + kInLine; place += kInLine)
      body(place, lesser(place, last));
  }

  // Adds kCount entries to `sums`. With kFirst, the sums start from `own` times its weight.
  template <int kCount, bool kFirst>
  GCN_INLINE void add(const int32_t* col, const T* value, const Stored* own, T own_weight,
                      T* sums) const {
    const Stored *rows[kCount + 1], *later[kCount + 1];
    typename S::Vec weights[kCount + 1];
    GCN_UNROLL
    for (int t = 0; t < kCount; ++t)
      rows[t] = x_ + col[t] * stride_, later[t] = x_ + col[t + ahead_] * stride_,
      weights[t] = S::splat(value[t]);
    for_lines([&](int64_t place, int64_t column) __attribute__((always_inline)) {
      GCN_UNROLL
      for (int t = 0; t < kCount; ++t) prefetch<1>(later[t] + column, 0);
      GCN_UNROLL
      for (int lane = 0; lane < kInLine; lane += kLanes) {
        auto sum =
            kFirst ? S::load(own + column + lane) * own_weight : S::load(sums + place + lane);
        GCN_UNROLL
        for (int t = 0; t < kCount; ++t)
          sum = S::fma(weights[t], S::load(rows[t] + column + lane), sum);
        S::store(sums + place + lane, sum);
      }
    });
  }

  // Fills `sums` from entries [k, end). Those beyond a whole number of groups come first.
  GCN_INLINE void sum_segment(const int32_t* col, const T* value, int64_t k, int64_t end,
                              const Stored* own, T own_weight, T* sums) const {
    const int64_t first = end > k ? (end - k - 1) % kGroup + 1 : 0;
    const T* weights = value ? value + k : kOnes;
    if (first == 0)
      add<0, true>(col + k, weights, own, own_weight, sums);
    else if (first == 1)
      add<1, true>(col + k, weights, own, own_weight, sums);
    else if (first == 2)
      add<2, true>(col + k, weights, own, own_weight, sums);
    else if (first == 3)
      add<3, true>(col + k, weights, own, own_weight, sums);
    else
      add<4, true>(col + k, weights, own, own_weight, sums);
    for (k += first; k < end; k += kGroup)
      add<kGroup, false>(col + k, value ? value + k : kOnes, nullptr, 0, sums);
  }

  static __attribute__((noinline)) void add_segments(WideRows self, const int32_t* col,
                                                     const T* value, int64_t k, int64_t end,
                                                     T* total) {
    alignas(kLine) T sums[kColumns];
    for (; k < end; k += kSegment) {
      self.sum_segment(col, value, k, lesser<int64_t>(k + kSegment, end), kZeros, 0, sums);
      for (int64_t c = 0; c < ceil_div(self.width_, kInLine) * kInLine; c += kLanes)
        S::store(total + c, S::load(total + c) + S::load(sums + c));
    }
  }

  static void run_columns(const SpmmArgs args, const RowRange range) {
    const int64_t width = args.width;
    // About 8 KiB are on their way.
    const int64_t ahead = lesser<int64_t>(kMaxEdgesAhead, 8192 / (width * sizeof(Stored)) + 2);
    WideRows self;
    self.x_ = static_cast<const Stored*>(args.x.data), self.stride_ = args.x.stride;
    self.width_ = width, self.ahead_ = range.far ? ahead : 0;
    const T *value = static_cast<const T*>(args.value),
            *diagonal = static_cast<const T*>(args.diagonal);
    const T* scale = static_cast<const T*>(range.row_scale);
    const T* bias = static_cast<const T*>(args.bias);
    const bool sums_in_place = sizeof(T) == sizeof(Stored) && width % kInLine == 0;
    const T floor = args.relu ? 0 : -__builtin_inf();
    alignas(kLine) T spare[kColumns];

    for (int64_t r = range.first; r < range.last; ++r) {
      const int64_t begin = args.csr.rowptr[r], end = args.csr.rowptr[r + 1];
      const int64_t i = range.row_id ? range.row_id[r] : r,
                    middle = lesser<int64_t>(begin + kSegment, end);
      Stored* const out = static_cast<Stored*>(args.out) + i * range.out_stride;
      T* const sums = sums_in_place ? reinterpret_cast<T*>(out) : spare;
      const T own_weight = diagonal ? diagonal[i] : 0;
      const Stored* own = own_weight != 0 ? self.x_ + i * self.stride_ : kZeros;
      self.sum_segment(args.csr.col, value, begin, middle, own, own_weight, sums);
      if (middle < end) add_segments(self, args.csr.col, value, middle, end, sums);
      if (sums_in_place && !scale && !bias && !args.relu) continue;
      self.for_lines([=, factor = scale ? scale[i] : 1](int64_t place, int64_t column) {
        GCN_UNROLL
        for (int lane = 0; lane < kInLine; lane += kLanes) {
          auto sum = S::load(sums + place + lane) * factor;
          if (bias) sum += S::load(bias + column + lane);
          S::store(out + column + lane, S::larger(S::splat(floor), sum));
        }
      });
    }
  }

 public:
  static void run(const SpmmArgs& args, const RowRange& range) {
    for (int64_t next = 0; next < args.width; next += kColumns) {
      const int64_t column = lesser(next, args.width - kInLine);
      run_columns(columns_of(args, column, lesser(kColumns, args.width - column)), range);
    }
  }
};

}  // namespace
}  // namespace gcn::cpu
