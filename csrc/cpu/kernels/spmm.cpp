// The sparse product's kernel, compiled once for each instruction set.
//
// One thread owns a whole output row and keeps it in registers if it fits. The order of
// a row's sum depends only on its length and the width, so any split of the rows, and any order of
// visiting them, gives the same bits.
#include "columns.h"
#include "spmm_wide.h"

namespace gcn::cpu {
namespace {

constexpr int kNarrowVecs = 4;

// With kFar, x is beyond L2, and each gather starts to load a later one. Without kValues, the
// matrix has none. Only narrow blocks are compiled that way, since wide ones would gain nothing.
template <class Columns, bool kFar, bool kValues>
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
  const uint32_t* col_;
  static constexpr T kOne = 1;
  const T* value_;
  int64_t value_mask_;  // 0 where every entry reads kOne
  const char* x_;
  int64_t stride_;  // in bytes

  ColumnBlock(const SpmmArgs& args)
      : columns_(args.width),
        col_(reinterpret_cast<const uint32_t*>(args.csr.col)),
        value_(args.value ? static_cast<const T*>(args.value) : &kOne),
        value_mask_(args.value ? -1 : 0),
        x_(static_cast<const char*>(args.x.data)),
        stride_(args.x.stride * sizeof(Stored)) {}

  GCN_INLINE Vec load(int64_t row, int v) const {
    return columns_.load(reinterpret_cast<const Stored*>(x_ + row * stride_), v);
  }

  GCN_INLINE void add_entry(Sum& sum, int64_t k) const {
    if constexpr (kFar) prefetch<kLines>(x_, col_[k + kEdgesAhead] * stride_);
    const Vec weight = S::splat(kValues ? value_[kVecs > kNarrowVecs ? k & value_mask_ : k] : 1);
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v)
      sum.v[v] = kValues ? S::fma(weight, load(col_[k], v), sum.v[v]) : sum.v[v] + load(col_[k], v);
  }

  static GCN_INLINE void add(Sum& sum, const Sum& other) {
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) sum.v[v] += other.v[v];
  }

  // The CPU's own prefetcher stops at the end of each page.
  GCN_INLINE void prefetch_entries(int64_t k) const {
    constexpr int kAhead = 512;
    prefetch<1>(col_, (k + kAhead) * sizeof(int32_t));
    if (kValues)
      prefetch<1>(value_, (k + kAhead) * sizeof(T) & (kVecs > kNarrowVecs ? value_mask_ : -1));
  }

  GCN_INLINE Sum sum_in_order(int64_t k, int64_t end, Sum sum = {}) const {
    for (; k < end; ++k) add_entry(sum, k);
    return sum;
  }

  GCN_INLINE Sum sum_segment(int64_t k, int64_t end) const {
    Sum chain[kChains] = {};
    for (; k + 2 * kChains <= end; k += 2 * kChains) {
      if constexpr (kFar && kLines == 1) prefetch_entries(k);
      GCN_UNROLL
      for (int c = 0; c < 2 * kChains; ++c) add_entry(chain[c % kChains], k + c);
    }
    GCN_UNROLL
    for (int c = 1; c < kChains; ++c) add(chain[0], chain[c]);
    return sum_in_order(k, end, chain[0]);
  }

  static __attribute__((noinline)) void sum_hub(ColumnBlock self, int64_t k, int64_t end, Vec* to) {
    Sum total = {};
    for (; k < end; k += kSegment)
      add(total, self.sum_segment(k, lesser<int64_t>(k + kSegment, end)));
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) to[v] = total.v[v];
  }

  GCN_INLINE Sum sum_row(int64_t begin, int64_t end) const {
    if (__builtin_expect(end - begin < (kChains > 1 ? 16 : kSegment), 1))
      return sum_in_order(begin, end);
    if (kChains > 1 && end - begin <= kSegment) return sum_segment(begin, end);
    Vec total[kVecs];  // apart from the result, which would otherwise live in memory
    sum_hub(*this, begin, end, total);
    Sum sum;
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) sum.v[v] = total[v];
    return sum;
  }

 public:
  static void run(const SpmmArgs& args, const RowRange& range) {
    const ColumnBlock self(args);
    const int32_t *rowptr = args.csr.rowptr, *row_id = range.row_id;
    const T* diagonal = static_cast<const T*>(args.diagonal);
    const T* scale =
        kValues && kVecs <= kNarrowVecs ? nullptr : static_cast<const T*>(range.row_scale);
    const T* bias = static_cast<const T*>(args.bias);
    const bool relu = args.relu, has_more = bias || relu;
    const int64_t width = range.out_stride, last = range.last, ahead = range.rows_ahead;
    Stored* const outputs = static_cast<Stored*>(args.out);

    for (int64_t r = range.first, begin = rowptr[r]; r < last; ++r) {
      const int64_t end = rowptr[r + 1], i = row_id ? row_id[r] : r;
      if (kFar && ahead) {
        self.prefetch_entries(begin);
        prefetch<kLines, true, 2>(outputs, (r + ahead) * width * sizeof(Stored));
        if (diagonal) prefetch<kLines, false, 2>(self.x_, (r + ahead) * self.stride_);
      }
      Sum sum = self.sum_row(begin, end);
      begin = end;
      if (diagonal && diagonal[i] != 0) {
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v)
          sum.v[v] = S::fma(S::splat(diagonal[i]), self.load(i, v), sum.v[v]);
      }
      if (scale) {
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum.v[v] *= scale[i];
      }
      if (has_more) {
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) {
          if (bias) sum.v[v] += self.columns_.load(bias, v);
          if (relu) sum.v[v] = S::relu(sum.v[v]);
        }
      }
      GCN_UNROLL
      for (int v = 0; v < kVecs; ++v) self.columns_.store(outputs + i * width, v, sum.v[v]);
    }
  }
};

template <class Columns>
void run_columns(const SpmmArgs& args, const RowRange& range) {
  constexpr bool kFar = Isa::GCN_ISA != Isa::portable;  // a fallback is not worth two forms
  const auto with_values =
      range.far ? ColumnBlock<Columns, kFar, true>::run : ColumnBlock<Columns, false, true>::run;
  constexpr bool kIsWide = Columns::kVecs > kNarrowVecs;
  const auto without = range.far ? ColumnBlock<Columns, kFar, kIsWide>::run
                                 : ColumnBlock<Columns, false, kIsWide>::run;
  (args.value ? with_values : without)(args, range);
}

// Runs the block with the fewest vectors, up to kVecs, that cover the width.
template <class T, int kLanes, int kVecs>
void run_block(const SpmmArgs& args, const RowRange& range) {
  if constexpr (kVecs > 1) {
    if (args.width <= (kVecs - 1) * kLanes) {
      return run_block<T, kLanes, kVecs - 1>(args, range);
    }
  }
  run_columns<Overlapped<T, kLanes, kVecs>>(args, range);
}

template <class T, int kLanes, int kMaxVecs>
void spmm_typed(const SpmmArgs& args, const RowRange& range) {
  if constexpr (kLanes > 1) {
    if (args.width < kLanes) return spmm_typed<T, kLanes / 2, (kLanes > 2 ? 2 : 1)>(args, range);
  }
  if (args.width <= kLanes * kMaxVecs) return run_block<T, kLanes, kMaxVecs>(args, range);
  if constexpr (kMaxVecs > 2) {
    if (args.width > 16 * kLanes) return WideRows<T, kLanes>::run(args, range);
    // Two halves, a few rows at a time so that their indices stay in cache.
    SpmmArgs left = args;
    static_assert(kMaxVecs >= 8, "each half must fit in a block");
    left.width = ceil_div(args.width, kLanes) / 2 * kLanes;
    const SpmmArgs right = columns_of(args, left.width, args.width - left.width);
    for (RowRange few = range; few.first < range.last; few.first = few.last) {
      few.last = lesser(few.first + 16, range.last);
      run_block<T, kLanes, kMaxVecs>(left, few), run_block<T, kLanes, kMaxVecs>(right, few);
    }
  }
}

template <int kBytes, int kMaxVecs>
void spmm_rows(const SpmmArgs& args, const RowRange& range) {
#ifdef __AVX2__
  if (args.dtype == Dtype::kFloat32 && args.width > 4 && args.width < 8) {
    return run_columns<Masked>(args, range);
  }
#endif
  with_format(args.dtype, [&](auto* format) {
    using T = Pointee<decltype(format)>;
    // The widest blocks take longest to compile, so the other types go in two halves sooner.
    spmm_typed<T, kBytes / sizeof(SumType<T>), (sizeof(T) == 4 ? kMaxVecs : 8)>(args, range);
  });
}

// Copies rows [first, last) of x, each times its `scale` if there is one, to rows `stride` apart.
template <int kBytes>
void copy_tile(const SpmmArgs& args, const void* scale, int64_t first, int64_t last, void* to,
               int64_t stride) {
  with_format(args.dtype, [&](auto* format) {
    using T = Pointee<decltype(format)>;
    using S = SumType<T>;
    const S* const factor = static_cast<const S*>(scale);
    const int64_t width = args.width, from_stride = args.x.stride;
    const T* from = static_cast<const T*>(args.x.data) + first * from_stride;
    T* out = static_cast<T*>(to) + first * stride;
    for (int64_t row = first; row < last; ++row, from += from_stride, out += stride) {
      prefetch<2>(from, 24 * from_stride * sizeof(T));
      // Running on into the next row of x fills the padding, and saves the shorter vectors.
      const int64_t count =
          from_stride == width && stride < 2 * width && row + 1 < last ? stride : width;
      for_lanes<S, kBytes / sizeof(S)>(count,
                                       [=, by = factor ? factor[row] : 1](auto v, int64_t c) {
                                         v.store(out + c, v.load(from + c) * by);
                                       });
    }
  });
}

}  // namespace

template <Isa kIsa>
void spmm_kernel(const SpmmArgs& args, const RowRange& range) {
  constexpr int kMaxVecs = kIsa == Isa::portable ? 8 : kTraits<kIsa>.registers > 16 ? 16 : 12;
  spmm_rows<kTraits<kIsa>.bytes, kMaxVecs>(args, range);
}
template void spmm_kernel<Isa::GCN_ISA>(const SpmmArgs&, const RowRange&);

template <Isa kIsa>
void tile_kernel(const SpmmArgs& args, const void* scale, int64_t first, int64_t last, void* to,
                 int64_t stride) {
  copy_tile<kTraits<kIsa>.bytes>(args, scale, first, last, to, stride);
}
template void tile_kernel<Isa::GCN_ISA>(const SpmmArgs&, const void*, int64_t, int64_t, void*,
                                        int64_t);

}  // namespace gcn::cpu
