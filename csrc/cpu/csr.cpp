// Turns edge lists into CSR.
#include <atomic>
#include <cstring>
#include <memory>
#include <type_traits>

#include "api.h"
#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {
namespace {

constexpr int64_t kGrain = 1 << 14;

// Whether holds(begin, end) is true of every block of [0, count). Stops early once one fails.
template <class Predicate>
bool all_blocks(int64_t count, int threads, const Predicate& holds) {
  constexpr int64_t kBlock = 4096;
  std::atomic<bool> all{true};
  parallel_ranges(count, threads_for(count, kGrain, threads), threads,
                  [&](int64_t, int64_t begin, int64_t end) {
                    for (; begin < end && all; begin += kBlock) {
                      if (!holds(begin, std::min(begin + kBlock, end))) all = false;
                    }
                  });
  return all;
}

template <class Function>
bool with_type(Indices indices, const Function& function) {
  return indices.wide ? function(static_cast<const int64_t*>(indices.data))
                      : function(static_cast<const int32_t*>(indices.data));
}

// Copies [begin, end) to `out`. Returns whether all of them lie in [0, limit).
bool narrow(Indices from, int64_t begin, int64_t end, int32_t limit, int32_t* out) {
  return with_type(from, [=](const auto* data) {
    // The top bit of v | (limit - 1 - v) is set just when v is out of range. Unlike a 64-bit
    // comparison, that vectorises on every x86-64.
    using Bits = std::make_unsigned_t<std::decay_t<decltype(*data)>>;
    const Bits largest = static_cast<Bits>(limit) - 1;
    Bits bad = 0;
    for (int64_t k = begin; k < end; ++k) {
      const auto v = static_cast<Bits>(data[k]);
      bad |= v | (largest - v);
      out[k] = static_cast<int32_t>(v);
    }
    return bad >> (8 * sizeof(Bits) - 1) == 0;
  });
}

bool is_sorted(const int32_t* row, int64_t count, int threads) {
  return all_blocks(std::max<int64_t>(count - 1, 0), threads, [=](int64_t begin, int64_t end) {
    int descents = 0;
    for (int64_t k = begin; k < end; ++k) descents |= row[k] > row[k + 1];
    return descents == 0;
  });
}

}  // namespace

Survey survey(const SurveyArgs& args, int threads) {
  prefer_huge_pages(args.out, args.edges * int64_t{8});
  int32_t *const source = args.out, *const target = args.out + args.edges;
  std::atomic<int64_t> loops{0};
  const bool in_range = all_blocks(args.edges, threads, [&](int64_t begin, int64_t end) {
    if (!narrow(args.source, begin, end, args.sources, source)) return false;
    if (!narrow(args.target, begin, end, args.targets, target)) return false;
    int found = 0;
    for (int64_t k = begin; k < end; ++k) found += source[k] == target[k];
    loops += found;
    return true;
  });
  if (!in_range) return {};
  return {true, is_sorted(target, args.edges, threads), is_sorted(source, args.edges, threads),
          loops};
}

bool same_indices(Indices a, const int32_t* b, int64_t count, int threads) {
  return with_type(a, [&](const auto* data) {
    return all_blocks(count, threads, [=](int64_t begin, int64_t end) {
      std::decay_t<decltype(*data)> difference = 0;
      for (int64_t k = begin; k < end; ++k) difference |= data[k] ^ b[k];
      return difference == 0;
    });
  });
}

void compress_rows(const int32_t* row, int64_t count, int32_t rows, int32_t* rowptr, int threads) {
  rowptr[0] = 0;
  parallel_ranges(rows, threads_for(count, kGrain, threads), threads,
                  [=](int64_t, int64_t first, int64_t last) {
                    const int64_t begin = std::lower_bound(row, row + count, first) - row;
                    const int64_t end = std::lower_bound(row, row + count, last) - row;
                    int32_t* row_end = rowptr + 1;
                    std::fill(row_end + first, row_end + last, 0);
                    for (int64_t k = begin; k < end; ++k) {
                      row_end[row[k]] = static_cast<int32_t>(k + 1);
                    }
                    // An empty row ends where the one before it does.
                    auto latest = static_cast<int32_t>(begin);
                    for (int64_t i = first; i < last; ++i) {
                      row_end[i] = latest = std::max(latest, row_end[i]);
                    }
                  });
}

// A counting sort in which each part of the input has its own counters.
void sort_by_row(const SortArgs& args, int threads) {
  const int32_t *const row = args.row, *const col = args.col, rows = args.rows;
  int32_t *const rowptr = args.rowptr, *const new_col = args.new_col, *const order = args.order;
  const int64_t count = args.count;
  prefer_huge_pages(new_col, count * 4);
  prefer_huge_pages(order, count * 4);
  // The second bound keeps the counters no larger than the graph.
  const int64_t parts = std::min<int64_t>(threads_for(count, kGrain, threads),
                                          1 + count / std::max<int64_t>(rows, 1));
  // The last part counts in rowptr itself, and leaves each row's end there.
  const std::unique_ptr<int32_t[]> scratch(new int32_t[(parts - 1) * rows]);
  const auto counters = [&](int64_t part) {
    return part == parts - 1 ? rowptr + 1 : scratch.get() + part * rows;
  };

  parallel_ranges(count, parts, threads, [&](int64_t part, int64_t begin, int64_t end) {
    int32_t* counter = counters(part);
    std::fill_n(counter, rows, 0);
    for (int64_t k = begin; k < end; ++k) ++counter[row[k]];
  });

  int32_t total = rowptr[0] = 0;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t part = 0; part < parts; ++part) {
      int32_t& counter = counters(part)[i];
      const int32_t start = total;
      total += counter;
      counter = start;
    }
  }

  parallel_ranges(count, parts, threads, [&](int64_t part, int64_t begin, int64_t end) {
    int32_t* next = counters(part);
    for (int64_t k = begin; k < end; ++k) order[next[row[k]]++] = static_cast<int32_t>(k);
  });
  // Scattered reads overlap better than a second stream of scattered writes.
  parallel_ranges(count, threads_for(count, kGrain, threads), threads,
                  [&](int64_t, int64_t k, int64_t end) {
                    for (; k < end; ++k) new_col[k] = col[order[k]];
                  });
}

}  // namespace gcn::cpu
