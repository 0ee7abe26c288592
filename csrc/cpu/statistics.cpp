// Splits the statistics of rows over threads.
#include "statistics.h"

#include "memory.h"
#include "rows.h"

namespace gcn::cpu {
namespace {

template <class Args>
void will_fill(const Args& args, void* out, int64_t rows) {
  if (out) prefer_huge_pages(out, rows * args.width * size_of(args.dtype));
}

template <class Args>
void run_rows(const Args& args, int threads) {
  const auto kernel = GCN_ACTIVE(StatisticsKernel<Args>::template run);
  // An entry costs several times what it does in a plain product.
  parallel_rows(args.csr, 4 * args.width, threads,
                [&](int64_t first, int64_t last) { kernel(args, first, last); });
}

}  // namespace

void run(const SummariseArgs& args, int threads) {
  will_fill(args, args.out, int64_t{args.csr.rows} * args.statistics);
  run_rows(args, threads);
}

void run(const SummariseBackwardArgs& args, int threads) {
  will_fill(args, args.d_edge, args.csr.entries),
      will_fill(args, args.d_temperature, args.csr.rows);
  run_rows(args, threads);
}

void run(const SoftmaxBackwardArgs& args, int threads) {
  will_fill(args, args.out, args.csr.entries), will_fill(args, args.sums, args.csr.rows);
  run_rows(args, threads);
}

void run(const WinnersArgs& args, int threads) {
  will_fill(args, args.best, args.csr.rows), will_fill(args, args.winners, args.csr.rows);
  run_rows(args, threads);
}

void run(const AwardArgs& args, int threads) {
  will_fill(args, args.out, args.csr.entries);
  run_rows(args, threads);
}

}  // namespace gcn::cpu
