// Arguments shared by the CPU and CUDA kernels. The kernels trust them: csrc/python checks every
// tensor before its pointer gets here.
#pragma once

#include <cstdint>

namespace gcn {

// The type of features. Every other floating-point buffer has the type in which sums are taken:
// double for kFloat64 and float for the rest.
enum class Dtype : int { kFloat32, kFloat64, kFloat16, kBFloat16 };

constexpr int64_t size_of(Dtype dtype) {
  return dtype == Dtype::kFloat64 ? 8 : dtype == Dtype::kFloat32 ? 4 : 2;
}

constexpr Dtype sum_type(Dtype dtype) { return dtype == Dtype::kFloat64 ? dtype : Dtype::kFloat32; }

// Row i has the entries k from rowptr[i] to rowptr[i + 1], each in column col[k].
struct Csr {
  int32_t rows, columns, entries;
  const int32_t* rowptr;  // [rows + 1]
  const int32_t* col;     // [entries]
  const int32_t* order;   // [entries]: each one's place in a per-edge buffer; null if that is k
};

// Features whose rows are contiguous, and `stride` elements apart.
struct Rows {
  const void* data;
  int64_t stride;
};

// A contiguous array of int32 or, if `wide`, int64.
struct Indices {
  const void* data;
  bool wide;
};

// Copies an edge list to int32, and finds out what building its CSRs needs to know.
struct SurveyArgs {
  Indices source, target;
  int32_t edges, sources, targets;
  int32_t* out;  // [2, edges]
};

// out[i] = relu?(sum_k value[k] * x[col[k]] + diagonal[i] * x[i] + bias). A null factor is left
// out, and so is a zero diagonal.
struct SpmmArgs {
  Dtype dtype;
  Csr csr;
  const void* value;     // [entries] or null
  const void* diagonal;  // [rows] or null; only for a square matrix
  Rows x;                // [columns, width]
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
  Rows a, b;              // [targets, width] and [sources, width]
  int64_t width;
  void* out;  // [edges], in the type of sums
};

// out = x / (1 - p), or 0 * x with chance p. Equal keys give equal masks.
struct DropoutArgs {
  Dtype dtype;
  int64_t count;
  const void* x;  // [count]
  double p;
  uint64_t key;
  void* out;  // [count]
};

}  // namespace gcn
