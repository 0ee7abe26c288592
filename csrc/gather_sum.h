// The arguments of the kernel that forms a row for each edge from the rows of its ends.
#pragma once

#include "args.h"

namespace gcn {

// out[e] = relu?(a[a_row[e]] + b[b_row[e]] + addend[e]), or the same with a times b. A null term is
// left out.
struct GatherSumArgs {
  Dtype dtype;
  int64_t edges, width;
  Rows a, b;
  const int32_t *a_row, *b_row;  // [edges]
  bool multiplies;
  Rows addend;  // [edges, width]; it may be `out`
  bool relu;
  void* out;  // [edges, width], contiguous
};

}  // namespace gcn
