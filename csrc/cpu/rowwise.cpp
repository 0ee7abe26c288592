// Splits norms and activations over threads. Their gradients visit only the live rows.
#include "rowwise.h"

#include <vector>

#include "row_blocks.h"

namespace gcn::cpu {
namespace {

// Gives the kernel each range of neighbours among the live rows in places [first, last).
void run_ranges(const RowwiseArgs& args, RowwiseJob job, const LiveRows& live, int64_t first,
                int64_t last) {
  for (int64_t end; first < last; first = end) {
    end = live.is_all() ? last : first + 1;
    while (end < last && live[end] == live[end - 1] + 1) ++end;
    job.first = live[first], job.last = live[end - 1] + 1;
    GCN_ACTIVE(rowwise_kernel)(args, job);
  }
}

int tasks_for(const RowwiseArgs& args, const LiveRows& live, int threads) {
  return threads_for(live.count() * args.width, 1 << 14, threads);
}

void write(const RowwiseArgs& args, const LiveRows& live, RowwiseJob job, int threads) {
  parallel_ranges(
      live.count(), tasks_for(args, live, threads), threads,
      [&](int64_t, int64_t first, int64_t last) { run_ranges(args, job, live, first, last); });
}

// The job's two rows of sums. Those of each block are totalled in double precision.
template <class T>
std::vector<double> totals(const RowwiseArgs& args, RowwiseJob::Kind kind, const LiveRows& live,
                           int threads) {
  const int64_t size = 2 * args.width, parts = parts_for(live.count(), kBlockRows, 64);
  const int64_t tasks = std::min<int64_t>(parts, tasks_for(args, live, threads));
  std::vector<double> found(parts * size);
  parallel_ranges(parts, tasks, threads, [&](int64_t, int64_t part, int64_t last) {
    const auto sums = aligned_array<T>(size);
    const auto space = aligned_array<T>(rows_in_block(args.width) * args.width);
    for (; part < last; ++part) {
      const int64_t end = live.count() * (part + 1) / parts;
      for (int64_t first = live.count() * part / parts; first < end; first += kBlockRows) {
        std::fill_n(sums.get(), size, 0);
        run_ranges(args, {kind, nullptr, sums.get(), space.get()}, live, first,
                   std::min(first + kBlockRows, end));
        for (int64_t i = 0; i < size; ++i) found[part * size + i] += sums[i];
      }
    }
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) found[i] += found[part * size + i];
  }
  found.resize(size);
  return found;
}

template <class T>
void backward(const RowwiseArgs& args, int threads) {
  const LiveRows live({args.grad, args.width}, args.dtype, args.rows, args.width, threads);
  std::vector<T> shares;
  if (args.norm == Norm::kNone) {
    write(args, live, {RowwiseJob::kWrite}, threads);
  } else {
    const std::vector<double> sums = totals<T>(args, RowwiseJob::kWrite, live, threads);
    std::copy(sums.begin(), sums.end(), static_cast<T*>(args.sums));
    for (const double sum : sums) shares.push_back(static_cast<T>(sum / args.rows));
  }
  zero_gaps(live, args.out, args.width * sizeof(T), threads);
  // Every row has a part in a batch norm's statistics, and so gets a gradient.
  if (args.norm == Norm::kBatch)
    write(args, LiveRows(args.rows), {RowwiseJob::kFinish, shares.data()}, threads);
}

// The rows are measured from the mean of a few of them, so that a large mean costs no digits.
template <class T>
void measure(const MomentsArgs& given, int threads) {
  T *const mean = static_cast<T*>(given.mean), *const variance = static_cast<T*>(given.variance);
  RowwiseArgs args = {};
  args.dtype = given.dtype, args.rows = given.rows, args.width = given.width;
  args.x = {given.x, given.width}, args.mean = mean;
  LiveRows sample(args.rows);
  sample.is_live.resize(1), sample.list.resize(std::min(args.rows, kBlockRows));
  for (int64_t k = 0; k < sample.count(); ++k)
    sample.list[k] = static_cast<int32_t>(args.rows * k / sample.count());
  std::fill_n(mean, args.width, 0);
  for (const LiveRows& rows : {sample, LiveRows(args.rows)}) {
    const std::vector<double> sums = totals<T>(args, RowwiseJob::kMeasure, rows, threads);
    for (int64_t c = 0; c < args.width; ++c) {
      const double shift = sums[c] / rows.count();
      variance[c] =
          static_cast<T>(std::max(sums[args.width + c] / rows.count() - shift * shift, 0.));
      mean[c] = static_cast<T>(mean[c] + shift);
    }
  }
}

}  // namespace

void run(const RowwiseArgs& args, int threads) {
  prefer_huge_pages(args.out, args.rows * args.width * size_of(args.dtype));
  if (!args.grad) return write(args, LiveRows(args.rows), {RowwiseJob::kWrite}, threads);
  (args.dtype == Dtype::kFloat32 ? backward<float> : backward<double>)(args, threads);
}

void run(const MomentsArgs& args, int threads) {
  (args.dtype == Dtype::kFloat32 ? measure<float> : measure<double>)(args, threads);
}

}  // namespace gcn::cpu
