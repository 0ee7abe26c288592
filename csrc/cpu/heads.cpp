// Splits the kernels with heads over threads, and gives each its working space.
#include <atomic>
#include <optional>

#include "api.h"
#include "jobs.h"
#include "live_rows.h"
#include "memory.h"
#include "rows.h"

namespace gcn::cpu {
namespace {

// split(task) must call task(first, last) for each share of the work.
template <class Args, class Split>
void run_shares(const Args& args, const Split& split) {
  std::atomic<bool> failed{false};
  split([&](int64_t first, int64_t last) {
    try {
      GCN_ACTIVE(ShareKernel<Args>::template run)(
          args, {first, last, aligned_array<char>(space_bytes(args.width)).get()});
    } catch (const std::bad_alloc&) {  // which may not leave a thread
      failed = true;
    }
  });
  if (failed) throw std::bad_alloc();
}

// Each share starts at a multiple of `step` rows.
template <class Args>
void run_rows(const Args& args, void* out, int threads, int64_t step = 1) {
  if (out) prefer_huge_pages(out, args.csr.rows * args.width * size_of(args.dtype));
  const auto rounded = [&](int64_t row) { return row == args.csr.rows ? row : row / step * step; };
  run_shares(args, [&](const auto& task) {
    // An entry costs several times what it does in a plain product.
    parallel_rows(args.csr, 4 * args.width, threads,
                  [&](int64_t first, int64_t last) { task(rounded(first), rounded(last)); });
  });
}

// Leaves a backward pass only the edges into the targets whose gradient is not zero, if those are
// few, and only the rows up to the last that has any.
class LivePass {
  std::optional<LiveEntries> entries_;
  const int64_t rows_;
  int64_t end_;
  const int threads_;

 public:
  LivePass(Csr& csr, Rows grad, Dtype dtype, int64_t width, bool by_source, bool may_skip,
           int threads)
      : rows_(csr.rows), end_(csr.rows), threads_(threads) {
    const int64_t targets = by_source ? csr.columns : csr.rows;
    const LiveRows live =
        may_skip ? LiveRows(grad, dtype, targets, width, threads) : LiveRows(targets);
    if (live.is_all() || 2 * live.count() > targets) return;
    csr = entries_.emplace(csr, live, by_source, threads).csr;
    // A live target may have an added loop.
    end_ = std::min(std::max(end_of_entries(csr), live.end()), rows_);
    csr.rows = static_cast<int32_t>(end_);
  }

  // For an output with a row for every `step` rows of the CSR.
  void clear_rows(void* out, int64_t row_bytes, int64_t step = 1) const {
    const int64_t rows = (rows_ + step - 1) / step;
    prefer_huge_pages(out, rows * row_bytes);
    zero_rows(out, rows, row_bytes, (end_ + step - 1) / step, rows, threads_);
  }

  void clear_edges(void* out, int64_t edges, int64_t row_bytes) const {
    if (out) prefer_huge_pages(out, edges * row_bytes);
    if (out && entries_) zero_rows(out, edges, row_bytes, 0, edges, threads_);
  }
};

// For `count` rows or edges of equal cost.
template <class Args>
void run_evenly(const Args& args, int64_t count, int threads) {
  const int tasks = threads_for(count * std::max<int64_t>(args.width, 16), 1 << 15, threads);
  run_shares(args, [&](const auto& task) {
    parallel_ranges(count, tasks, threads,
                    [&](int64_t, int64_t first, int64_t last) { task(first, last); });
  });
}

}  // namespace

void run(const ReduceArgs& args, int threads) {
  if (args.ties)
    prefer_huge_pages(args.ties, args.csr.rows * args.width * size_of(sum_type(args.dtype)));
  run_rows(args, args.out, threads);
}

void run(const ReduceBackwardArgs& given, int threads) {
  ReduceBackwardArgs args = given;
  const LivePass pass(args.csr, args.grad, args.dtype, args.width, true, true, threads);
  const int64_t row_bytes = args.width * size_of(args.dtype);
  pass.clear_rows(args.d_x, row_bytes), pass.clear_edges(args.d_edge, args.csr.entries, row_bytes);
  run_rows(args, nullptr, threads);
}

void run(const HeadDotsArgs& args, int threads) {
  prefer_huge_pages(args.out, args.edges * args.heads * size_of(sum_type(args.dtype)));
  run_evenly(args, args.edges, threads);
}

void run(const SoftmaxArgs& args, int threads) {
  prefer_huge_pages(args.out, args.csr.entries * args.width * size_of(args.dtype));
  run_rows(args, nullptr, threads);
}

void run(const AttentionArgs& args, int threads) { run_rows(args, args.out, threads); }

void run(const AttentionBackwardArgs& given, int threads) {
  if (given.pass == Pass::kDeltas) return run_evenly(given, given.csr.rows, threads);
  AttentionBackwardArgs args = given;
  const bool by_source = args.pass == Pass::kSources;
  const LivePass pass(args.csr, args.grad, args.dtype, args.width, by_source, !args.d_scores,
                      threads);
  const int64_t row_bytes = args.width * size_of(args.dtype),
                sum_bytes = size_of(sum_type(args.dtype));
  const int64_t key_bytes = args.score == Score::kGat ? args.heads * sum_bytes : row_bytes;
  const int64_t edges = int64_t{args.csr.entries} + std::max(args.loops, 0);
  pass.clear_rows(by_source ? args.d_source : args.d_target, key_bytes);
  if (by_source) {
    pass.clear_rows(args.d_value, row_bytes), pass.clear_edges(args.d_edge, edges, key_bytes);
    prefer_huge_pages(args.per_edge, edges * args.heads * sum_bytes);
  } else if (args.d_att) {
    pass.clear_rows(args.d_att, args.width * sum_bytes, kAttRows);
  }
  run_rows(args, nullptr, threads, args.d_att ? kAttRows : 1);
}

}  // namespace gcn::cpu
