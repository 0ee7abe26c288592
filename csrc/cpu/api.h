// The CPU back end's entry points.
#pragma once

#include "../args.h"

namespace gcn::cpu {

// What else is known about a matrix. Each may be null.
struct SpmmPlan {
  // The CSR comes from group_rows, and its row r is row row_id[r] of everything else.
  const int32_t* row_id = nullptr;
  // With either scale, the matrix equals diag(row_scale) (A + diag(loops)) diag(column_scale),
  // where each entry of A is 1. They are in the type of sums.
  const void *row_scale = nullptr, *column_scale = nullptr, *loops = nullptr;

  bool is_factored() const { return row_scale || column_scale; }
};

void spmm(const SpmmArgs& args, const SpmmPlan& plan, int threads);
void run(const SddmmArgs& args, int threads);
void run(const ReduceArgs& args, int threads);
void run(const ReduceBackwardArgs& args, int threads);
void run(const HeadDotsArgs& args, int threads);
void run(const SoftmaxArgs& args, int threads);
void run(const AttentionArgs& args, int threads);
// It needs all three passes, in their order, and `heads` numbers in Attention::per_edge.
void run(const AttentionBackwardArgs& args, int threads);
constexpr int64_t kAttRows = 64;  // the targets that share a row of d_att
void run(const DropoutArgs& args, int threads);

// The dense kernels take float32 or float64, and skip rows of zeros (live_rows.h).

struct Dense {
  Dtype dtype;
  int64_t rows, width;
  Rows values;
};

// [inner, width] with any strides.
struct Weight {
  const void* data;
  int64_t inner, width, row, column;
};

// out = relu?(x @ weight + bias + addend)
struct LinearArgs {
  Dense x;
  Weight weight;
  const void* bias;  // [width] or null
  Rows addend;       // [rows, width] or null
  bool relu;
  void* out;  // [rows, width], contiguous
};

// out = a^T @ b, and sums = the sum of the rows of a.
struct OuterArgs {
  Rows a;
  int64_t a_width;
  Dense b;
  void* out;   // [a_width, b.width], contiguous
  void* sums;  // [a_width] or null
};

// total += x
struct AddArgs {
  Dtype dtype;
  int64_t rows, width;
  Rows x;
  void* total;  // contiguous
};

struct LiveRows;
void run(const LinearArgs& args, const LiveRows& of_x, int threads);
void run(const OuterArgs& args, const LiveRows& of_a, int threads);
void add_live_rows(const AddArgs& args, int threads);

// The rest means nothing unless the edges are in range.
struct Survey {
  bool in_range, sorted_by_target, sorted_by_source;
  int64_t loops;
};

Survey survey(const SurveyArgs& args, int threads);

bool same_indices(Indices a, const int32_t* b, int64_t count, int threads);

// Fills rowptr [rows + 1] for `count` entries whose rows are sorted.
void compress_rows(const int32_t* row, int64_t count, int32_t rows, int32_t* rowptr, int threads);

struct SortArgs {
  const int32_t *row, *col;  // [count]
  int64_t count;
  int32_t rows;
  int32_t *rowptr, *new_col, *order;  // as in Csr
};

// Sorts entries by row, stably.
void sort_by_row(const SortArgs& args, int threads);

constexpr int64_t kGroupWindow = 512;

// Each new array is as long as its original.
struct GroupArgs {
  Csr csr;
  const void* value;  // in the CSR's order, or null
  int64_t value_size;
  int32_t* new_rowptr;
  int32_t* new_col;
  void* new_value;
  int32_t* row_id;  // [rows]
};

// Copies a CSR, with the rows of each window sorted by length.
void group_rows(const GroupArgs& args, int threads);

}  // namespace gcn::cpu
