// Arguments shared by the CPU and CUDA kernels. The kernels trust them: gcn_ext/_native checks
// every buffer before its pointer gets here.
#pragma once

#include <cstdint>

namespace gcn {

// The type of features. Every other floating-point buffer has the type in which sums are taken:
// double for kFloat64 and float for the rest.
enum class Dtype : int { kFloat32, kFloat64, kFloat16, kBFloat16 };

// out[i] = relu?(row_scale[i] * sum_k value[k] * x[col[k]] + diagonal[i] * x[i] + bias),
// for k from rowptr[i] to rowptr[i + 1]. A null factor is left out, and so is a zero diagonal.
struct AggregateArgs {
  Dtype dtype;
  int32_t rows;
  const int32_t* rowptr;  // [rows + 1]
  const int32_t* col;     // [nnz]
  const void* value;      // [nnz] or null
  const void* row_scale;  // [rows] or null
  const void* diagonal;   // [rows] or null; only for a square matrix
  const void* x;          // [columns, width], rows x_stride elements apart
  int64_t x_stride;
  int64_t width;
  const void* bias;  // [width] or null
  bool relu;
  void* out;  // [rows, width], contiguous
};

// out[e] = <a[target[e]], b[source[e]]>
struct SddmmArgs {
  Dtype dtype;
  int64_t edges;
  const int32_t* source;  // [edges]
  const int32_t* target;  // [edges]
  const void* a;          // [targets, width], rows a_stride elements apart
  int64_t a_stride;
  const void* b;  // [sources, width], rows b_stride elements apart
  int64_t b_stride;
  int64_t width;
  void* out;  // [edges], in the type of sums
};

}  // namespace gcn
