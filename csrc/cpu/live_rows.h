// Finds the rows of a matrix that are not all zeros, so that the work on the others can be skipped.
//
// A loss reads only the seeds of a batch, or the labelled nodes, so most rows of most gradients are
// zero. What is skipped depends on the values alone, never on the number of threads.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "../args.h"

namespace gcn::cpu {

// Whether at least a quarter of a sample of the rows is zero. A dense matrix costs a few loads.
bool has_zero_rows(Rows x, Dtype dtype, int64_t rows, int64_t width);

// Of float32 or float64, with strides in elements; true for a null pointer. Zero times a NaN or an
// infinity is NaN, so a forward pass skips zeros only if what multiplies them is finite.
bool is_finite(const void* data, Dtype dtype, int64_t rows, int64_t width = 1, int64_t row = 1,
               int64_t column = 1);

struct LiveRows {
  std::vector<uint8_t> is_live;  // empty if all the rows are taken to be
  std::vector<int32_t> list;     // of the live ones, if `is_live` is not empty
  int64_t rows;

  explicit LiveRows(int64_t count) : rows(count) {}
  LiveRows(Rows x, Dtype dtype, int64_t count, int64_t width, int threads);

  bool is_all() const { return is_live.empty(); }
  int64_t count() const { return is_all() ? rows : static_cast<int64_t>(list.size()); }
  int64_t operator[](int64_t place) const { return is_all() ? place : list[place]; }
  // The rows from here on are all zero.
  int64_t end() const { return count() ? (*this)[count() - 1] + 1 : 0; }
};

// Calls body(first, last) for each range of rows that are not live.
template <class Body>
void for_gaps(const LiveRows& live, int64_t first, int64_t last, const Body& body) {
  for (int64_t row = first, end; !live.is_all() && row < last; row = end + 1) {
    for (end = row; end < last && !live.is_live[end];) ++end;
    if (row < end) body(row, end);
  }
}

// Zeroes those rows of a new contiguous output.
void zero_gaps(const LiveRows& live, void* out, int64_t row_bytes, int threads);

// The elements of a matrix that are not zero, row by row, in the parts that threads have found.
struct Nonzeros {
  std::vector<int32_t> row, column;
  std::vector<char> value;
};

// Nothing unless about one element in `rarity` or fewer is other than zero.
std::optional<std::vector<Nonzeros>> find_nonzeros(Rows x, Dtype dtype, int64_t rows, int64_t width,
                                                   int64_t rarity, int threads);

// A CSR with only the entries whose column, or whose row, is live. Its `order` names their edges.
class LiveEntries {
  std::vector<int32_t> rowptr_;
  std::unique_ptr<int32_t[]> col_, order_;

 public:
  Csr csr;  // `entries` is still that of the whole graph
  LiveEntries(const Csr& whole, const LiveRows& live, bool by_column, int threads);
};

// The rows from here on have no entries.
int64_t end_of_entries(const Csr& csr);

// Zeroes rows [first, last) of a new contiguous output that has `rows` of them.
void zero_rows(void* out, int64_t rows, int64_t row_bytes, int64_t first, int64_t last,
               int threads);

}  // namespace gcn::cpu
