// A rule's values for weights that need no gradient. gcn_ext/_ops/normalize.py defines them, and
// computes them with differentiable ops, which take twenty calls.
#pragma once

#include "../args.h"

namespace gcn::cpu {

// gcn_ext/_ops/rule.py lists these in the same order.
enum class Normalization : int { kSymmetric, kRow, kNone };
enum class SelfLoops : int { kAdd, kMissing, kOutside, kNone };

struct NormalizeArgs {
  Dtype dtype;                  // of every float here
  Csr csr;                      // its rows are those of the rule's matrix
  const int32_t *row, *column;  // [entries]: of each edge
  const void* weight;           // [entries] or null, in the order of the edges
  Normalization normalization;
  SelfLoops self_loops;
  double loop_weight;
  bool mean;
  // The results. The matrix is diag(row_scale) (weights + diag(loops)) diag(column_scale).
  void* row_scale;     // [rows]
  void* column_scale;  // [rows]; only for a symmetric rule, and may be row_scale without a mean
  void* loops;         // [rows]; only with self loops
  void* diagonal;      // [rows]; the same
  void* values;        // [entries], in the order of the edges
};

struct Normalized {
  bool has_negative_degree, has_repeated_loops;
};

Normalized run(const NormalizeArgs& args, int threads);

}  // namespace gcn::cpu
