// Splits the kernels with heads over threads, and gives each its working space.
#include <atomic>

#include "api.h"
#include "isa.h"
#include "memory.h"
#include "rows.h"

namespace gcn::cpu {
namespace {

// split(task) must call task(first, last) for each share of the work.
template <class Args, class Split>
void run_shares(ShareKernel<Args> kernel, const Args& args, const Split& split) {
  std::atomic<bool> failed{false};
  split([&](int64_t first, int64_t last) {
    try {
      kernel(args, {first, last, aligned_array<char>(space_bytes(args.width)).get()});
    } catch (const std::bad_alloc&) {  // which may not leave a thread
      failed = true;
    }
  });
  if (failed) throw std::bad_alloc();
}

template <class Args>
void run_rows(ShareKernel<Args> kernel, const Args& args, void* out, int threads) {
  if (out) prefer_huge_pages(out, args.csr.rows * args.width * size_of(args.dtype));
  // An entry costs several times what it does in a plain product.
  run_shares(kernel, args,
             [&](const auto& task) { parallel_rows(args.csr, 4 * args.width, threads, task); });
}

}  // namespace

void run(const ReduceArgs& args, int threads) {
  if (args.ties)
    prefer_huge_pages(args.ties, args.csr.rows * args.width * size_of(sum_type(args.dtype)));
  run_rows(active_isa().reduce, args, args.out, threads);
}

void run(const ReduceBackwardArgs& args, int threads) {
  if (args.d_edge)
    prefer_huge_pages(args.d_edge, args.csr.entries * args.width * size_of(args.dtype));
  run_rows(active_isa().reduce_backward, args, args.d_x, threads);
}

void run(const HeadDotsArgs& args, int threads) {
  const int tasks = threads_for(args.edges * std::max<int64_t>(args.width, 16), 1 << 15, threads);
  run_shares(active_isa().head_dots, args, [&](const auto& task) {
    parallel_ranges(args.edges, tasks, threads,
                    [&](int64_t, int64_t first, int64_t last) { task(first, last); });
  });
}

void run(const SoftmaxArgs& args, int threads) {
  run_rows(active_isa().softmax, args, nullptr, threads);
}

void run(const AttentionArgs& args, int threads) {
  run_rows(active_isa().attention, args, args.out, threads);
}

void run(const AttentionBackwardArgs& args, int threads) {
  run_rows(active_isa().attention_backward, args, args.by_source ? args.d_second : nullptr,
           threads);
}

}  // namespace gcn::cpu
