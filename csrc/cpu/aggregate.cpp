// Splits the aggregate over threads, and decides what to prefetch.
#include "api.h"
#include "isa.h"
#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {
namespace {

// Starting and writing a row costs about as much as this many nonzeros.
constexpr int64_t kRowCost = 4;
// Work is nonzeros times columns. This much takes a few microseconds.
constexpr int64_t kGrain = 1 << 16;

// Prefetching only costs time while x fits in L2, or x and the output in a share of L3.
constexpr int64_t kNearBytes = 1 << 20;
constexpr int64_t kStreamBytes = 8 << 20;

int64_t cost_before(const AggregateArgs& args, int64_t row) {
  return args.rowptr[row] + kRowCost * row;
}

int32_t first_row_at(const AggregateArgs& args, int64_t cost) {
  int64_t low = 0, high = args.rows;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (cost_before(args, middle) < cost) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return static_cast<int32_t>(low);
}

}  // namespace

void aggregate(const AggregateArgs& args, int64_t columns, const int32_t* row_id, int threads) {
  if (args.rows == 0 || args.width == 0) return;
  const int64_t row_bytes = args.width * (args.dtype == Dtype::kFloat64 ? 8 : 4);
  prefer_huge_pages(args.out, args.rows * row_bytes);

  // The last rows have nothing after them to prefetch.
  const int32_t* end = args.rowptr + args.rows + 1;
  const int64_t with_entries_ahead =
      std::upper_bound(args.rowptr, end, end[-1] - kMaxEdgesAhead) - args.rowptr - 1;
  const int64_t far_rows = columns * row_bytes > kNearBytes ? with_entries_ahead : 0;
  const bool streams = args.rows * row_bytes > kStreamBytes;
  const int64_t rows_ahead = streams ? 8192 / row_bytes + 1 + (row_id ? kGroupWindow : 0) : 0;

  const int64_t cost = cost_before(args, args.rows);
  const int64_t work = cost * std::clamp<int64_t>(args.width, 16, kGrain);
  int64_t tasks = threads_for(work, kGrain, threads);
  // Large jobs are cut finer, because cache misses make equal shares take unequal time.
  if (threads > 1) tasks *= std::clamp<int64_t>(work / (tasks * 64 * kGrain), 1, 8);

  const auto kernel = active_isa().aggregate;
  parallel_ranges(cost, tasks, threads, [&](int64_t, int64_t from, int64_t to) {
    const int64_t first = first_row_at(args, from), last = first_row_at(args, to);
    const int64_t middle = std::clamp(far_rows, first, last);
    if (first < middle) kernel(args, {first, middle, row_id, true, rows_ahead});
    if (middle < last) kernel(args, {middle, last, row_id, false, 0});
  });
}

}  // namespace gcn::cpu
