// The instruction sets for which the kernels are compiled, and the choice among them.
#pragma once

#include "api.h"

namespace gcn::cpu {

constexpr int kMaxEdgesAhead = 32;
constexpr int64_t kDropoutBlock = 256;  // elements

// Rows [first, last) of a CSR, and how to prefetch for them.
struct RowRange {
  int64_t first, last;
  const int32_t* row_id;  // these two as in SpmmPlan
  const void* row_scale;
  int64_t out_stride;  // args.width may be a tile of the output's columns
  bool far;            // prefetch gathers; kMaxEdgesAhead entries must follow the last row
  int64_t rows_ahead;  // if far and not 0, also prefetch what the row this far ahead streams
};

// The product for only some of the columns. Its output is no longer contiguous.
static inline SpmmArgs columns_of(SpmmArgs args, int64_t first, int64_t count) {
  args.width = count;
  args.x.data = static_cast<const char*>(args.x.data) + first * size_of(args.dtype);
  args.out = static_cast<char*>(args.out) + first * size_of(args.dtype);
  if (args.bias)
    args.bias = static_cast<const char*>(args.bias) + first * size_of(sum_type(args.dtype));
  return args;
}

// out[i, j] = relu?(sum_k a[i, k] * b[k, j] + bias[j] + addend[i, j]). Strides count elements.
struct Block {
  Dtype dtype;
  int64_t rows, inner, width;
  const void* a;
  int64_t a_row, a_inner;
  const void* b;
  int64_t b_inner;
  bool continues;      // the sums start from `out`, which holds those of earlier values of k
  const void* bias;    // or null
  const void* addend;  // or null; it may be `out`
  int64_t addend_row;
  bool relu;
  void* out;
  int64_t out_row;
  // For each row of `a`, so many elements are prefetched from this far after it.
  int64_t later = 0, later_count = 0;
};

// What the kernel does for rows [first, last) of RowwiseArgs.
struct RowwiseJob {
  enum Kind {
    kWrite,    // writes `out`
    kAdd,      // adds a norm's gradients to `sums`; a row norm writes `out` as it goes
    kMeasure,  // adds to `sums` the deviations from `mean`, and their squares
  } kind;
  const void* shares = {};  // for a batch norm's gradient: all the rows' sums over their number
  void* sums = {};          // [2, width]
  int64_t first = 0, last = 0;
};

// Rows or edges [first, last), for a kernel with heads, and working space.
struct Share {
  int64_t first, last;
  void* space;  // space_bytes(width), aligned to a line
};

// The edges that such a kernel takes at a time, so that their rows stay in a near cache.
constexpr int kMaxBatch = 128;
constexpr int batch_for(int64_t width) {
  return width <= 32 ? kMaxBatch : width >= 512 ? 8 : static_cast<int>(4096 / width);
}

// Room for 16 arrays of doubles with a row for each of those, and a few single rows.
constexpr int64_t space_bytes(int64_t width) {
  return 16 * (batch_for(width) + 1) * (width + 16) * 8;
}

template <class Args>
using ShareKernel = void (*)(const Args&, const Share&);

// Single-threaded kernels over a range of the work.
struct Kernels {
  const char* name;
  void (*spmm)(const SpmmArgs&, const RowRange&);
  void (*copy_tile)(const SpmmArgs&, const void* scale, int64_t first, int64_t last, void* to,
                    int64_t stride);
  void (*sddmm)(const SddmmArgs&, int64_t first_edge, int64_t last_edge);
  void (*multiply)(const Block&);
  int64_t panel_bytes;  // the columns of b that it takes at a time
  void (*rowwise)(const RowwiseArgs&, const RowwiseJob&);
  bool (*has_nonzero)(const void* data, int64_t bytes, uint64_t mask);
  int64_t (*nonzero_columns)(Dtype, const void* row, int64_t width, int32_t* columns);
  void (*dropout)(const DropoutArgs&, int64_t first_block, int64_t last_block);
  ShareKernel<ReduceArgs> reduce;
  ShareKernel<ReduceBackwardArgs> reduce_backward;
  ShareKernel<HeadDotsArgs> head_dots;
  ShareKernel<SoftmaxArgs> softmax;
  ShareKernel<AttentionArgs> attention;
  ShareKernel<AttentionBackwardArgs> attention_backward;
};

extern const Kernels kPortable, kAvx2, kAvx512, kNeon;

// The sets that this CPU runs, best first; null past the last.
const Kernels* supported_isa(int index);
const Kernels& active_isa();
bool is_amd();
void activate_isa(const Kernels& kernels);

}  // namespace gcn::cpu
