// Norms, activations and dropout on dense rows of float32 or float64.
#pragma once

#include "../args.h"
#include "isa.h"

namespace gcn::cpu {

// gcn_ext/_ops/zero_rows.py lists these in the same order.
enum class Function : int {
  kRelu,  // the gradients of the first three read the function's result as `x`
  kTanh,
  kSigmoid,
  kLeakyRelu,
  kElu,
  kSilu,
  kGelu,
  kSoftplus,
  kDropout,     // only its gradient, which does not read `x`
  kColumnNorm,  // with fixed statistics
  kBatchNorm,   // with those of `x`, which its gradient allows for
  kRowNorm,
};

// out = function(x) or, with `grad`, the gradient of x. All the matrices are contiguous.
struct RowwiseArgs {
  Dtype dtype;
  int64_t rows, width;
  Function function;
  double number;  // a leaky ReLU's slope, an ELU's alpha, dropout's rate or a row norm's eps
  uint64_t key;   // as in DropoutArgs
  const void *x = {}, *grad = {};
  const void *mean = {}, *scale = {};   // [width]: the columns' mean, and 1 / their deviation
  const void *weight = {}, *bias = {};  // [width], with any norm
  void* out = {};
  void* sums = {};  // [2, width]: the gradients of a norm's weight and bias

  bool is_norm() const { return function >= Function::kColumnNorm; }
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

template <Isa>
void rowwise_kernel(const RowwiseArgs&, const RowwiseJob&);

}  // namespace gcn::cpu
