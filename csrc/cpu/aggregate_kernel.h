// The aggregate kernel, compiled once for each instruction set.
//
// One thread owns a whole output row and keeps a block of its columns in registers. The order of
// a row's sum depends only on its length and the width, so any split gives the same bits.
#pragma once

#include "../args.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

// Longer rows are summed in segments, so that a hub's rounding error does not grow with its length.
constexpr int32_t kSegment = 1024;

// Handles `span` columns with kVecs vectors. Where they do not divide, the last vector overlaps
// the one before it, which needs no masks and never reads past a row.
template <class T, int kLanes, int kVecs, bool kWeighted>
class ColumnBlock {
  using S = Simd<T, kLanes>;
  using Vec = typename S::Vec;
  struct Sum {
    Vec v[kVecs];
  };

  // Narrow blocks need independent sums to hide the latency of an addition.
  static constexpr int kChains = kVecs <= 2 ? 4 : kVecs <= 4 ? 2 : 1;

  const int32_t* col_;
  const T* value_;
  const T* x_;
  int64_t stride_;
  int64_t last_;

  GCN_INLINE int64_t offset(int v) const { return v > 0 && v == kVecs - 1 ? last_ : v * kLanes; }

  GCN_INLINE void add_edge(Sum& sum, int64_t k) const {
    const T* source = x_ + col_[k] * stride_;
    if constexpr (kWeighted) {
      const Vec w = S::splat(value_[k]);
      GCN_UNROLL
      for (int v = 0; v < kVecs; ++v) sum.v[v] = S::fma(w, S::load(source + offset(v)), sum.v[v]);
    } else {
      GCN_UNROLL
      for (int v = 0; v < kVecs; ++v) sum.v[v] += S::load(source + offset(v));
    }
  }

  static GCN_INLINE void add(Sum& sum, const Sum& other) {
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) sum.v[v] += other.v[v];
  }

  GCN_INLINE Sum sum_edges(int64_t k, int64_t end) const {
    Sum sum = {};
    if constexpr (kChains > 1) {
      if (end - k >= 16) {
        Sum chain[kChains - 1] = {};
        for (; k + kChains <= end; k += kChains) {
          add_edge(sum, k);
          GCN_UNROLL
          for (int c = 1; c < kChains; ++c) add_edge(chain[c - 1], k + c);
        }
        GCN_UNROLL
        for (int c = 1; c < kChains; ++c) add(sum, chain[c - 1]);
      }
    }
    for (; k < end; ++k) add_edge(sum, k);
    return sum;
  }

  static __attribute__((noinline)) void sum_hub(ColumnBlock self, int64_t k, int64_t end, T* out) {
    Sum total = {};
    for (; k < end; k += kSegment) add(total, self.sum_edges(k, lesser(k + kSegment, end)));
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) S::store(out + self.offset(v), total.v[v]);
  }

 public:
  static void run(const AggregateArgs& args, int32_t first, int32_t last, int64_t column,
                  int64_t span) {
    ColumnBlock self;
    self.col_ = args.col;
    self.value_ = static_cast<const T*>(args.value);
    self.x_ = static_cast<const T*>(args.x) + column;
    self.stride_ = args.x_stride;
    self.last_ = span - kLanes;
    const int32_t* rowptr = args.rowptr;
    const T* row_scale = static_cast<const T*>(args.row_scale);
    const T* diagonal = static_cast<const T*>(args.diagonal);
    const T* bias = args.bias ? static_cast<const T*>(args.bias) + column : nullptr;
    const bool relu = args.relu;
    const int64_t width = args.width;
    T* out = static_cast<T*>(args.out) + first * width + column;

    for (int64_t i = first; i < last; ++i, out += width) {
      const int64_t begin = rowptr[i], end = rowptr[i + 1];
      Sum sum;
      if (__builtin_expect(end - begin <= kSegment, 1)) {
        sum = self.sum_edges(begin, end);
      } else {
        sum_hub(self, begin, end, out);
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] = S::load(out + self.offset(v));
      }
      if (row_scale) {
        const Vec scale = S::splat(row_scale[i]);
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] *= scale;
      }
      if (diagonal && diagonal[i] != 0) {
        const Vec w = S::splat(diagonal[i]);
        const T* own = self.x_ + i * self.stride_;
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) {
          sum.v[v] = S::fma(w, S::load(own + self.offset(v)), sum.v[v]);
        }
      }
      if (bias) {
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] += S::load(bias + self.offset(v));
      }
      if (relu) {
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] = S::relu(sum.v[v]);
      }
      GCN_UNROLL
      for (int v = 0; v < kVecs; ++v) S::store(out + self.offset(v), sum.v[v]);
    }
  }
};

// Runs the block with the fewest vectors, up to kVecs, that cover `span` columns.
template <class T, int kLanes, int kVecs>
void run_block(const AggregateArgs& args, int32_t first, int32_t last, int64_t column,
               int64_t span) {
  if constexpr (kVecs > 1) {
    if (span <= (kVecs - 1) * kLanes) {
      return run_block<T, kLanes, kVecs - 1>(args, first, last, column, span);
    }
  }
  if (args.value) {
    ColumnBlock<T, kLanes, kVecs, true>::run(args, first, last, column, span);
  } else {
    ColumnBlock<T, kLanes, kVecs, false>::run(args, first, last, column, span);
  }
}

template <class T, int kLanes, int kMaxVecs>
void aggregate_typed(const AggregateArgs& args, int32_t first, int32_t last) {
  if constexpr (kLanes > 1) {
    if (args.width < kLanes) {
      return aggregate_typed<T, kLanes / 2, (kLanes > 2 ? 2 : 1)>(args, first, last);
    }
  }
  if (args.width <= kLanes * kMaxVecs) {
    return run_block<T, kLanes, kMaxVecs>(args, first, last, 0, args.width);
  }

  // A few rows at a time, so that their indices stay in cache from one block to the next.
  constexpr int64_t kRows = 16;
  for (int64_t row = first; row < last; row += kRows) {
    const auto stop = static_cast<int32_t>(lesser<int64_t>(row + kRows, last));
    for_column_blocks<kLanes, kMaxVecs>(args.width, [&](int64_t column, int64_t span) {
      run_block<T, kLanes, kMaxVecs>(args, static_cast<int32_t>(row), stop, column, span);
    });
  }
}

template <int kBytes, int kMaxVecs>
void aggregate_rows(const AggregateArgs& args, int32_t first, int32_t last) {
  static_assert(kMaxVecs >= 3, "with fewer, the last block could be narrower than a vector");
  if (args.dtype == Dtype::kFloat32) {
    aggregate_typed<float, kBytes / 4, kMaxVecs>(args, first, last);
  } else {
    aggregate_typed<double, kBytes / 8, kMaxVecs>(args, first, last);
  }
}

}  // namespace
}  // namespace gcn::cpu
