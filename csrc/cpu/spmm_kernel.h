// The sparse product's kernel, compiled once for each instruction set.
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

// The values of any segment of a matrix that has none.
template <class T>
struct Ones {
  T value[kSegment];
  constexpr Ones() : value() {
    for (T& one : value) one = 1;
  }
};

template <class T>
constexpr Ones<T> kOnes;

// With kFar, x is beyond L2, and each gather starts to load a later one.
template <class Columns, bool kFar>
class ColumnBlock {
  using Stored = typename Columns::Stored;
  using T = SumType<Stored>;
  using S = typename Columns::S;
  using Vec = typename S::Vec;
  static constexpr int kVecs = Columns::kVecs;
  struct Sum {
    Vec v[kVecs];
  };

  // Narrow blocks need independent sums to hide the latency of an addition.
  static constexpr int kChains = kVecs <= 2 ? 4 : kVecs <= 4 ? 2 : 1;
  static constexpr int kLines = ceil_div(sizeof(Sum) / sizeof(T) * sizeof(Stored), kLine);
  static constexpr int kEdgesAhead = lesser(kMaxEdgesAhead, 64 / kLines + 2);

  Columns columns_;
  const int32_t* col_;
  const T* value_;
  const Stored* x_;
  int64_t stride_;

  ColumnBlock(const SpmmArgs& args, int64_t column, int64_t span)
      : columns_(span),
        col_(args.csr.col),
        value_(static_cast<const T*>(args.value)),
        x_(static_cast<const Stored*>(args.x.data) + column),
        stride_(args.x.stride) {}

  GCN_INLINE void add_row(Sum& sum, const Stored* row, T weight) const {
    const Vec w = S::splat(weight);
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) sum.v[v] = S::fma(w, columns_.load(row, v), sum.v[v]);
  }

  GCN_INLINE void add_edge(Sum& sum, const int32_t* col, T weight) const {
    if constexpr (kFar) prefetch<kLines>(x_ + col[kEdgesAhead] * stride_, 0);
    add_row(sum, x_ + *col * stride_, weight);
  }

  static GCN_INLINE void add(Sum& sum, const Sum& other) {
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) sum.v[v] += other.v[v];
  }

  // The CPU's own prefetcher stops at the end of each page.
  static GCN_INLINE void prefetch_entries(const int32_t* col, const T* value) {
    constexpr int kAhead = 512;
    prefetch<1>(col, kAhead * sizeof(int32_t));
    prefetch<1>(value, kAhead * sizeof(T));
  }

  GCN_INLINE Sum sum_segment(int64_t begin, int64_t count) const {
    const int32_t* col = col_ + begin;
    const T* value = value_ ? value_ + begin : kOnes<T>.value;
    Sum sum = {};
    int64_t k = 0;
    if constexpr (kChains > 1) {
      if (count >= 16) {
        Sum chain[kChains - 1] = {};
        for (; k + kChains <= count; k += kChains) {
          if constexpr (kFar && kLines == 1) prefetch_entries(col + k, value + k);
          add_edge(sum, col + k, value[k]);
          GCN_UNROLL
          for (int c = 1; c < kChains; ++c) add_edge(chain[c - 1], col + k + c, value[k + c]);
        }
        GCN_UNROLL
        for (int c = 1; c < kChains; ++c) add(sum, chain[c - 1]);
      }
    }
    for (; k < count; ++k) add_edge(sum, col + k, value[k]);
    return sum;
  }

  static __attribute__((noinline)) void sum_hub(ColumnBlock self, int64_t k, int64_t end, Vec* to) {
    Sum total = {};
    for (; k < end; k += kSegment)
      add(total, self.sum_segment(k, lesser<int64_t>(kSegment, end - k)));
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) to[v] = total.v[v];
  }

 public:
  static void run(const SpmmArgs& args, const RowRange& range, int64_t column, int64_t span) {
    const ColumnBlock self(args, column, span);
    const int32_t* rowptr = args.csr.rowptr;
    const int32_t* row_id = range.row_id;
    const T* diagonal = static_cast<const T*>(args.diagonal);
    const T* bias = args.bias ? static_cast<const T*>(args.bias) + column : nullptr;
    const bool relu = args.relu;
    const int64_t width = range.out_stride, last = range.last, ahead = range.rows_ahead;
    Stored* const outputs = static_cast<Stored*>(args.out) + column;

    for (int64_t r = range.first; r < last; ++r) {
      const int64_t begin = rowptr[r], end = rowptr[r + 1], i = row_id ? row_id[r] : r;
      if (kFar && ahead) {
        if (self.value_) prefetch_entries(self.col_ + begin, self.value_ + begin);
        prefetch<kLines, true, 2>(outputs, (r + ahead) * width * sizeof(Stored));
        if (diagonal)
          prefetch<kLines, false, 2>(self.x_, (r + ahead) * self.stride_ * sizeof(Stored));
      }
      Sum sum;
      if (__builtin_expect(end - begin <= kSegment, 1)) {
        sum = self.sum_segment(begin, end - begin);
      } else {
        Vec total[kVecs];  // apart from `sum`, which would otherwise live in memory
        sum_hub(self, begin, end, total);
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] = total[v];
      }
      if (diagonal && diagonal[i] != 0) self.add_row(sum, self.x_ + i * self.stride_, diagonal[i]);
      if (bias) {
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] += self.columns_.load(bias, v);
      }
      if (relu) {
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] = S::relu(sum.v[v]);
      }
      GCN_UNROLL
      for (int v = 0; v < kVecs; ++v) self.columns_.store(outputs + i * width, v, sum.v[v]);
    }
  }
};

template <class Columns>
void run_columns(const SpmmArgs& args, const RowRange& range, int64_t column, int64_t span) {
  const auto run = range.far ? ColumnBlock<Columns, true>::run : ColumnBlock<Columns, false>::run;
  run(args, range, column, span);
}

// Runs the block with the fewest vectors, up to kVecs, that cover `span` columns.
template <class T, int kLanes, int kVecs>
void run_block(const SpmmArgs& args, const RowRange& range, int64_t column, int64_t span) {
  if constexpr (kVecs > 1) {
    if (span <= (kVecs - 1) * kLanes) {
      return run_block<T, kLanes, kVecs - 1>(args, range, column, span);
    }
  }
  run_columns<Overlapped<T, kLanes, kVecs>>(args, range, column, span);
}

template <class T, int kLanes, int kMaxVecs>
void spmm_typed(const SpmmArgs& args, const RowRange& range) {
  if constexpr (kLanes > 1) {
    if (args.width < kLanes) return spmm_typed<T, kLanes / 2, (kLanes > 2 ? 2 : 1)>(args, range);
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
void spmm_rows(const SpmmArgs& args, const RowRange& range) {
  static_assert(kMaxVecs >= 3, "with fewer, the last block could be narrower than a vector");
#ifdef __AVX2__
  if (args.dtype == Dtype::kFloat32 && args.width > 4 && args.width < 8) {
    return run_columns<Masked>(args, range, 0, args.width);
  }
#endif
  with_format(args.dtype, [&](auto* format) {
    using T = Pointee<decltype(format)>;
    spmm_typed<T, kBytes / sizeof(SumType<T>), kMaxVecs>(args, range);
  });
}

}  // namespace
}  // namespace gcn::cpu
