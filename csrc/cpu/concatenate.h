// Joins one attribute of many small graphs, whatever its type and layout.
#pragma once

#include <cstdint>

namespace gcn::cpu {

constexpr int kMostDimensions = 6;

// One graph's array. It has the output's shape, except for `length` along the joined dimension.
struct Piece {
  const char* data;
  int64_t length;
  int64_t strides[kMostDimensions];  // in elements
};

struct ConcatenateArgs {
  const Piece* pieces;  // [count]
  int64_t count;
  const int64_t* starts;  // [count + 1]: of each piece along `dim`
  int dimensions, dim, bytes;
  int64_t shape[kMostDimensions];  // of the output
  char* out;                       // contiguous
  // For node ids, of 4 or 8 bytes: each piece's first node, [count + 1], which is added to its ids.
  // The second serves row 1 of a matrix that is joined along its columns.
  const int64_t* first_nodes[2] = {};
};

// Returns whether each id was one of its piece's own nodes.
bool run(const ConcatenateArgs& args, int threads);

}  // namespace gcn::cpu
