// The aggregate kernel, compiled once for each instruction set.
//
// One thread owns a whole output row and keeps a block of its columns in registers. The order of
// a row's sum depends only on its length and the width, so any split of the rows, and any order of
// visiting them, gives the same bits.
#pragma once

#include "columns.h"
#include "isa.h"

namespace gcn::cpu {
namespace {

// Longer rows are summed in segments, so that a hub's rounding error does not grow with its length.
constexpr int32_t kSegment = 1024;
constexpr int kLine = 64;

// The address may lie past its buffer, which a prefetch allows and pointer arithmetic does not.
template <int kLines, bool kWrite = false, int kLocality = 3>
GCN_INLINE void prefetch(const void* base, int64_t bytes) {
  GCN_UNROLL
  for (int line = 0; line < kLines; ++line) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(base) + bytes + line * kLine;
    __builtin_prefetch(reinterpret_cast<const void*>(address), kWrite, kLocality);
  }
}

// With kFar, x is beyond L2, and each gather starts to load a later one.
template <class Columns, bool kWeighted, bool kFar>
class ColumnBlock {
  using T = typename Columns::T;
  using S = typename Columns::S;
  using Vec = typename S::Vec;
  static constexpr int kVecs = Columns::kVecs;
  struct Sum {
    Vec v[kVecs];
  };

  // Narrow blocks need independent sums to hide the latency of an addition.
  static constexpr int kChains = kVecs <= 2 ? 4 : kVecs <= 4 ? 2 : 1;
  static constexpr int kLines = ceil_div(sizeof(Sum), kLine);
  static constexpr int kEdgesAhead = lesser(kMaxEdgesAhead, 64 / kLines + 2);

  Columns columns_;
  const int32_t* col_;
  const T* value_;
  const T* x_;
  int64_t stride_;

  ColumnBlock(const AggregateArgs& args, int64_t column, int64_t span)
      : columns_(span),
        col_(args.col),
        value_(static_cast<const T*>(args.value)),
        x_(static_cast<const T*>(args.x) + column),
        stride_(args.x_stride) {}

  GCN_INLINE void add_row(Sum& sum, const T* row) const {
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) sum.v[v] += columns_.load(row, v);
  }

  GCN_INLINE void add_row(Sum& sum, const T* row, T weight) const {
    const Vec w = S::splat(weight);
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) sum.v[v] = S::fma(w, columns_.load(row, v), sum.v[v]);
  }

  GCN_INLINE void add_edge(Sum& sum, int64_t k) const {
    if constexpr (kFar) prefetch<kLines>(x_ + col_[k + kEdgesAhead] * stride_, 0);
    if constexpr (kWeighted) {
      add_row(sum, x_ + col_[k] * stride_, value_[k]);
    } else {
      add_row(sum, x_ + col_[k] * stride_);
    }
  }

  static GCN_INLINE void add(Sum& sum, const Sum& other) {
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) sum.v[v] += other.v[v];
  }

  GCN_INLINE void store(T* row, const Sum& sum) const {
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) columns_.store(row, v, sum.v[v]);
  }

  // The CPU's own prefetcher stops at the end of each page.
  GCN_INLINE void prefetch_entries(int64_t k) const {
    constexpr int kAhead = 512;
    prefetch<1>(col_, (k + kAhead) * sizeof(int32_t));
    if constexpr (kWeighted) prefetch<1>(value_, (k + kAhead) * sizeof(T));
  }

  GCN_INLINE Sum sum_edges(int64_t k, int64_t end) const {
    Sum sum = {};
    if constexpr (kChains > 1) {
      if (end - k >= 16) {
        Sum chain[kChains - 1] = {};
        for (; k + kChains <= end; k += kChains) {
          if constexpr (kFar && kLines == 1) prefetch_entries(k);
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
    self.store(out, total);
  }

 public:
  static void run(const AggregateArgs& args, const RowRange& range, int64_t column, int64_t span) {
    const ColumnBlock self(args, column, span);
    const int32_t* rowptr = args.rowptr;
    const int32_t* row_id = range.row_id;
    const T* row_scale = static_cast<const T*>(args.row_scale);
    const T* diagonal = static_cast<const T*>(args.diagonal);
    const T* bias = args.bias ? static_cast<const T*>(args.bias) + column : nullptr;
    const bool relu = args.relu;
    const int64_t width = args.width, last = range.last, ahead = range.rows_ahead;
    T* const outputs = static_cast<T*>(args.out) + column;

    for (int64_t r = range.first; r < last; ++r) {
      const int64_t begin = rowptr[r], end = rowptr[r + 1], i = row_id ? row_id[r] : r;
      T* out = outputs + i * width;
      if (kFar && ahead) {
        self.prefetch_entries(begin);
        prefetch<kLines, true, 2>(outputs, (r + ahead) * width * sizeof(T));
        if (diagonal) prefetch<kLines, false, 2>(self.x_, (r + ahead) * self.stride_ * sizeof(T));
      }
      Sum sum;
      if (__builtin_expect(end - begin <= kSegment, 1)) {
        sum = self.sum_edges(begin, end);
      } else {
        sum_hub(self, begin, end, out);
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] = self.columns_.load(out, v);
      }
      if (row_scale) {
        const Vec scale = S::splat(row_scale[i]);
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] *= scale;
      }
      if (diagonal && diagonal[i] != 0) self.add_row(sum, self.x_ + i * self.stride_, diagonal[i]);
      if (bias) self.add_row(sum, bias);
      if (relu) {
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] = S::relu(sum.v[v]);
      }
      self.store(out, sum);
    }
  }
};

template <class Columns>
void run_columns(const AggregateArgs& args, const RowRange& range, int64_t column, int64_t span) {
  constexpr decltype(&run_columns<Columns>) kKernels[2][2] = {
      {ColumnBlock<Columns, false, false>::run, ColumnBlock<Columns, false, true>::run},
      {ColumnBlock<Columns, true, false>::run, ColumnBlock<Columns, true, true>::run}};
  kKernels[args.value != nullptr][range.far](args, range, column, span);
}

// Runs the block with the fewest vectors, up to kVecs, that cover `span` columns.
template <class T, int kLanes, int kVecs>
void run_block(const AggregateArgs& args, const RowRange& range, int64_t column, int64_t span) {
  if constexpr (kVecs > 1) {
    if (span <= (kVecs - 1) * kLanes) {
      return run_block<T, kLanes, kVecs - 1>(args, range, column, span);
    }
  }
  run_columns<Overlapped<T, kLanes, kVecs>>(args, range, column, span);
}

template <class T, int kLanes, int kMaxVecs>
void aggregate_typed(const AggregateArgs& args, const RowRange& range) {
  if constexpr (kLanes > 1) {
    if (args.width < kLanes) {
      return aggregate_typed<T, kLanes / 2, (kLanes > 2 ? 2 : 1)>(args, range);
    }
  }
  if (args.width <= kLanes * kMaxVecs) {
    return run_block<T, kLanes, kMaxVecs>(args, range, 0, args.width);
  }

  // A few rows at a time, so that their indices stay in cache from one block to the next.
  constexpr int64_t kRows = 16;
  for (RowRange few = range; few.first < range.last; few.first = few.last) {
    few.last = lesser(few.first + kRows, range.last);
    for_column_blocks<kLanes, kMaxVecs>(args.width, [&](int64_t column, int64_t span) {
      run_block<T, kLanes, kMaxVecs>(args, few, column, span);
    });
  }
}

template <int kBytes, int kMaxVecs>
void aggregate_rows(const AggregateArgs& args, const RowRange& range) {
  static_assert(kMaxVecs >= 3, "with fewer, the last block could be narrower than a vector");
  if (args.dtype == Dtype::kFloat64) {
    return aggregate_typed<double, kBytes / 8, kMaxVecs>(args, range);
  }
#ifdef __AVX2__
  if (args.width > 4 && args.width < 8) return run_columns<Masked>(args, range, 0, args.width);
#endif
  aggregate_typed<float, kBytes / 4, kMaxVecs>(args, range);
}

}  // namespace
}  // namespace gcn::cpu
