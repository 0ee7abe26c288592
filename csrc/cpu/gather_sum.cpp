#include "gather_sum.h"

#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {

void run(const GatherSumArgs& args, int threads) {
  prefer_huge_pages(args.out, args.edges * args.width * size_of(args.dtype));
  const int tasks = threads_for(args.edges * std::max<int64_t>(args.width, 8), 1 << 15, threads);
  const auto kernel = GCN_ACTIVE(gather_sum_kernel);
  parallel_ranges(args.edges, tasks, threads,
                  [&](int64_t, int64_t first, int64_t last) { kernel(args, first, last); });
}

}  // namespace gcn::cpu
