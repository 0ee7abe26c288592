// The CPU back end's entry points.
#pragma once

#include "../args.h"

namespace gcn::cpu {

// If `row_id` is not null, the CSR comes from group_rows, and its row r is row row_id[r] of
// everything else. `columns` is the number of rows of x.
void aggregate(const AggregateArgs& args, int64_t columns, const int32_t* row_id, int threads);
void sddmm(const SddmmArgs& args, int threads);

// A dense matrix whose rows are contiguous, and `stride` elements apart.
struct Rows {
  const void* data;
  int64_t stride, width;
};

// out = relu?(x @ weight + bias), in float32 or float64.
struct TransformArgs {
  Dtype dtype;
  int64_t rows;
  Rows x;
  const void* weight;  // [x.width, width], with these strides:
  int64_t weight_row, weight_column;
  int64_t width;
  const void* bias;  // [width] or null
  bool relu;
  void* out;  // [rows, width], contiguous
};

// out = a^T @ b, and sums = the sum of the rows of a, in float32 or float64.
struct OuterArgs {
  Dtype dtype;
  int64_t rows;
  Rows a, b;
  void* out;   // [a.width, b.width], contiguous
  void* sums;  // [a.width] or null
};

void transform(const TransformArgs& args, int threads);
void outer(const OuterArgs& args, int threads);

// A contiguous array of int32 or, if `wide`, int64.
struct Indices {
  const void* data;
  bool wide;
};

// Copies `count` indices to `out`. Returns whether all of them lie in [0, limit).
bool narrow_indices(Indices from, int64_t count, int32_t limit, int32_t* out, int threads);

bool same_indices(Indices a, const int32_t* b, int64_t count, int threads);

constexpr int64_t kGroupWindow = 512;

// Each new array is as long as its original.
struct GroupArgs {
  int32_t rows;
  const int32_t* rowptr;
  const int32_t* col;
  const void* value;  // or null
  int64_t value_size;
  int32_t* new_rowptr;
  int32_t* new_col;
  void* new_value;
  int32_t* row_id;  // [rows]
};

// Copies a CSR, with the rows of each window sorted by length.
void group_rows(const GroupArgs& args, int threads);

// Returns whether `row` never decreases.
bool is_sorted(const int32_t* row, int64_t count, int threads);

// Fills rowptr [rows + 1] for `count` entries whose rows are sorted.
void compress_rows(const int32_t* row, int64_t count, int32_t rows, int32_t* rowptr, int threads);

// Sorts `count` entries by row, stably. Fills rowptr [rows + 1] and out [count], which receives
// each entry's payload or, if `payload` is null, its position in the input.
void sort_by_row(const int32_t* row, const int32_t* payload, int64_t count, int32_t rows,
                 int32_t* rowptr, int32_t* out, int threads);

}  // namespace gcn::cpu
