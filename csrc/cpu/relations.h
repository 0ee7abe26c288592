// Message passing in which each edge's relation chooses the weight that its message meets.
//
// The edges that share a relation and a row are a pair. A block of pairs is summed, multiplied and
// added to the output while it is in cache, so nothing is stored for each edge or pair.
#pragma once

#include "api.h"
#include "isa.h"

namespace gcn::cpu {

// Edges in the order of their relations, and within each in the order of their rows.
struct Walk {
  int32_t relations, rows, edges;
  const int32_t* start;      // [relations + 1]
  const int32_t *row, *col;  // [edges]
  const void* value;         // [edges], or null for ones
  const int32_t* rowptr;     // [rows + 1]: how many edges the earlier rows have
};

// Where the weights lie. Each relation has `blocks` matrices, which are [inner, width].
struct BlockLayout {
  int64_t blocks, inner, width;
  int64_t relation, block, row, column;  // strides, in elements
};

// out[i] = sum of value[e] * x[col[e]] @ weight[relation of e], over the edges of row i.
struct RelationArgs {
  Walk walk;
  Dense x;  // blocks * inner wide
  BlockLayout layout;
  const void* weight;
  void* out;  // [rows, blocks * width], contiguous
};

// out[r] = sum of value[e] * x[col[e]]^T @ y[row[e]], over the edges of relation r.
struct RelationOuterArgs {
  Walk walk;
  Dense x, y;
  BlockLayout layout;  // of `out`, whose columns are adjacent
  void* out;
};

void run(const RelationArgs& args, int threads);
void run(const RelationOuterArgs& args, int threads);

// out[rows[i]] += x[i], where both are contiguous.
template <Isa>
void add_rows_kernel(const Dense& x, const int32_t* rows, void* out);

}  // namespace gcn::cpu
