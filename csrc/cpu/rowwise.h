// Norms, activations and dropout on dense rows of float32 or float64.
#pragma once

#include "../args.h"
#include "isa.h"

namespace gcn::cpu {

// gcn_ext/_ops/zero_rows.py lists both in the same order.
enum class Norm : int {
  kNone,
  kColumns,  // with fixed statistics
  kBatch,    // with those of `x`, which its gradient allows for
  kRows,
};

enum class Activation : int {
  kNone,
  kRelu,  // the gradients of these three read their result
  kTanh,
  kSigmoid,
  kLeakyRelu,
  kElu,
  kSilu,
  kGelu,
  kSoftplus,
};

// out = dropout(activation(norm(x))) or, with `grad`, the gradient of x. For a gradient without a
// norm, `x` is what the activation's gradient reads.
struct RowwiseArgs {
  Dtype dtype;
  int64_t rows, width;
  Norm norm;
  double eps;
  Activation activation;
  double slope;  // of a leaky ReLU, or an ELU's alpha
  double rate;   // of dropout, which may be 0
  uint64_t key;  // as in DropoutArgs
  Rows x;
  const void* grad = {};                // contiguous
  const void *mean = {}, *scale = {};   // [width]: the columns' mean, and 1 / their deviation
  const void *weight = {}, *bias = {};  // [width], with any norm
  // [rows, (width + 7) / 8] or null: a bit for each result that is not 0 or less. It is all that
  // the gradient of a ReLU reads, with or without dropout.
  uint8_t* passes = {};
  void* out = {};   // contiguous
  void* sums = {};  // [2, width]: the gradients of a norm's weight and bias
};

// Of each column of a contiguous matrix with at least one row. The variance is the biased one.
struct MomentsArgs {
  Dtype dtype;
  int64_t rows, width;
  const void* x;
  void *mean, *variance;  // [width]
};

void run(const RowwiseArgs& args, int threads);
void run(const MomentsArgs& args, int threads);

// The stages run in turn on so many rows at a time, which stay in L1.
constexpr int64_t rows_in_block(int64_t width) { return width < 2048 ? 2048 / width : 1; }

// What the kernel does for rows [first, last) of RowwiseArgs.
struct RowwiseJob {
  enum Kind {
    kWrite,    // writes `out`, and adds a norm's gradients to `sums`
    kFinish,   // a batch norm's gradient needs all the sums, so this second pass completes `out`
    kMeasure,  // adds to `sums` the deviations from `mean`, and their squares
  } kind;
  const void* shares = {};  // for kFinish: all the rows' sums over their number
  void* sums = {};          // [2, width]
  void* space = {};         // for a norm's gradient: a block of rows
  int64_t first = 0, last = 0;
};

template <Isa>
void rowwise_kernel(const RowwiseArgs&, const RowwiseJob&);

}  // namespace gcn::cpu
