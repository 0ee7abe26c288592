// Splits dropout over threads.
#include "api.h"
#include "jobs.h"
#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {

void run(const DropoutArgs& args, int threads) {
  prefer_huge_pages(args.out, args.count * (args.x ? size_of(args.dtype) : 1));
  const int64_t blocks = (args.count + kDropoutBlock - 1) / kDropoutBlock;
  const auto kernel = GCN_ACTIVE(dropout_kernel);
  parallel_ranges(blocks, threads_for(args.count, 1 << 13, threads), threads,
                  [&](int64_t, int64_t first, int64_t last) { kernel(args, first, last); });
}

}  // namespace gcn::cpu
