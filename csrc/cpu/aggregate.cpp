// Splits the aggregate over threads.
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

void aggregate(const AggregateArgs& args, int threads) {
  if (args.rows == 0 || args.width == 0) return;
  prefer_huge_pages(args.out, args.rows * args.width * (args.dtype == Dtype::kFloat64 ? 8 : 4));

  const int64_t cost = cost_before(args, args.rows);
  const int64_t work = cost * std::clamp<int64_t>(args.width, 16, kGrain);
  int64_t tasks = threads_for(work, kGrain, threads);
  // Large jobs are cut finer, because cache misses make equal shares take unequal time.
  if (threads > 1) tasks *= std::clamp<int64_t>(work / (tasks * 64 * kGrain), 1, 8);

  const auto kernel = active_isa().aggregate;
  parallel_ranges(cost, tasks, threads, [&](int64_t, int64_t begin, int64_t end) {
    kernel(args, first_row_at(args, begin), first_row_at(args, end));
  });
}

}  // namespace gcn::cpu
