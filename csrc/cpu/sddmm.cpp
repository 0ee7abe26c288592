// Splits the SDDMM over threads.
#include "api.h"
#include "jobs.h"
#include "parallel.h"

namespace gcn::cpu {

void run(const SddmmArgs& args, int threads) {
  constexpr int64_t kGrain = 1 << 16;
  const int64_t work = args.edges * std::clamp<int64_t>(args.width, 16, kGrain);
  const auto kernel = GCN_ACTIVE(sddmm_kernel);
  parallel_ranges(args.edges, threads_for(work, kGrain, threads), threads,
                  [&](int64_t, int64_t first, int64_t last) { kernel(args, first, last); });
}

}  // namespace gcn::cpu
