// The shares of work that a thread gives to the kernels in kernels/, and their declarations.
#pragma once

#include "api.h"
#include "isa.h"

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
struct ShareKernel {
  template <Isa>
  static void run(const Args&, const Share&);
};

template <Isa>
void spmm_kernel(const SpmmArgs&, const RowRange&);
template <Isa>
void tile_kernel(const SpmmArgs&, const void* scale, int64_t first, int64_t last, void* to,
                 int64_t stride);
template <Isa>
void sddmm_kernel(const SddmmArgs&, int64_t first_edge, int64_t last_edge);
template <Isa>
void multiply_kernel(const Block&);
template <Isa>
bool has_nonzero_kernel(const void* data, int64_t bytes, uint64_t mask);
template <Isa>
int64_t nonzero_columns_kernel(Dtype, const void* row, int64_t width, int32_t* columns);
template <Isa>
void dropout_kernel(const DropoutArgs&, int64_t first_block, int64_t last_block);

}  // namespace gcn::cpu
