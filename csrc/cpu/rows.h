// Splits the rows of a CSR over threads.
#pragma once

#include "../args.h"
#include "parallel.h"

namespace gcn::cpu {

// Calls body(first, last) for ranges of rows of equal cost, where an entry costs `width`.
template <class Body>
void parallel_rows(const Csr& csr, int64_t width, int threads, const Body& body) {
  // Starting and writing a row costs about as much as this many entries.
  constexpr int64_t kRowCost = 4;
  // This many entries times columns take a few microseconds.
  constexpr int64_t kGrain = 1 << 16;

  const auto cost_before = [&](int64_t row) { return csr.rowptr[row] + kRowCost * row; };
  const auto first_row_at = [&](int64_t cost) {
    int64_t low = 0, high = csr.rows;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (cost_before(middle) < cost) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  };

  const int64_t cost = cost_before(csr.rows), work = cost * std::clamp<int64_t>(width, 16, kGrain);
  int64_t tasks = threads_for(work, kGrain, threads);
  // Large jobs are cut finer, because cache misses make equal shares take unequal time.
  if (threads > 1) tasks *= std::clamp<int64_t>(work / (tasks * 64 * kGrain), 1, 8);
  parallel_ranges(cost, tasks, threads, [&](int64_t, int64_t from, int64_t to) {
    const int64_t first = first_row_at(from), last = first_row_at(to);
    if (first < last) body(first, last);
  });
}

}  // namespace gcn::cpu
