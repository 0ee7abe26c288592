// The arguments of the kernels that reduce each row's messages to statistics, for both back ends.
// They take float32 or float64.
#pragma once

#include "args.h"

namespace gcn {

// The deviation is the root of the variance, or 0 if that is at most 1e-5, as in PyG. The softmax
// sum weighs each message m by the softmax of temperature * m over its row.
enum class Statistic : int { kSum, kMean, kMin, kMax, kVariance, kDeviation, kSoftmaxSum };
constexpr int kStatistics = 7;

// Edge e from j to i carries x[j] + edge[e] or, with `relu`, relu(x[j] + edge[e]) + offset. A row
// of the result is [heads, statistics, width / heads], and is 0 if it has no edges.
struct Groups {
  Dtype dtype;
  Csr csr;
  int32_t heads;
  int64_t width;
  Rows x, edge;  // [sources, width] and [edges, width]; either may be null
  bool relu;
  double offset;
  const void* temperature;  // [width], for the softmax sum
  int statistics;           // how many are wanted
  int place[kStatistics];   // of each among those, or -1
};

struct SummariseArgs : Groups {
  void* out;  // [rows, statistics * width], contiguous
};

// It works the statistics out again, so the forward pass keeps nothing but its inputs.
struct SummariseBackwardArgs : Groups {
  bool fixed_weights;   // no gradient passes through the softmax itself
  Rows grad;            // as `out`
  void* d_edge;         // [edges, width], contiguous: the gradient of x[j] + edge[e]
  void* d_temperature;  // [rows, width], which add up to it, or null
  void* long_rows;      // [the back end's long_rows, kSummarySize * width] of working space
};

constexpr int kSummarySize = 11;  // the numbers in a Summary

// out = weights * (grad - the sum of weights * grad over the row), where `weights` are a softmax.
struct SoftmaxBackwardArgs {
  Dtype dtype;
  Csr csr;
  int64_t width;
  const void* weights;  // [edges, width], contiguous
  Rows grad;            // [edges, width]
  void* sums;           // [rows, width] of working space
  void* out;            // [edges, width], contiguous
};

// Winners are edge numbers, as integers of the size of `dtype`. The number of edges names none.

// For each row and column, the first edge whose sign * value is the largest and above `floor`.
struct WinnersArgs {
  Dtype dtype;
  Csr csr;
  int64_t width;
  Rows values;  // [edges, width]
  double sign, floor;
  void *best, *winners;  // [rows, width], contiguous; `best` is 0 without a winner
};

// Gives each winner its row's value, and every other edge 0.
struct AwardArgs {
  Dtype dtype;
  Csr csr;
  int64_t width;
  const void *values, *winners;  // [rows, width], contiguous
  void* out;                     // [edges, width], contiguous
};

}  // namespace gcn
