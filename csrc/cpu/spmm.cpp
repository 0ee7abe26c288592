// Splits the sparse product over threads, and decides what to prefetch and what to copy first.
#include <memory>

#include "api.h"
#include "jobs.h"
#include "live_rows.h"
#include "memory.h"
#include "rows.h"

namespace gcn::cpu {
namespace {

// The output's lines are fetched ahead once it is beyond a share of L3.
constexpr int64_t kStreamBytes = 8 << 20;
constexpr int64_t kLine = 64;

// Runs the kernel on some rows, for all of the output's columns or a tile of them.
class Product {
  const SpmmArgs args_;
  RowRange range_;
  int64_t far_rows_;

 public:
  Product(const SpmmArgs& args, const int32_t* row_id, const void* row_scale, int64_t out_stride)
      : args_(args), range_{0, 0, row_id, row_scale, out_stride, true, 0} {
    const Csr& csr = args.csr;
    const int64_t row_bytes = args.width * size_of(args.dtype);
    // Prefetching only costs time while x fits well in L2. The last rows have nothing after them.
    const int32_t* end = csr.rowptr + csr.rows + 1;
    far_rows_ =
        csr.columns * row_bytes <= l2_bytes() / 2
            ? 0
            : std::upper_bound(csr.rowptr, end, csr.entries - kMaxEdgesAhead) - csr.rowptr - 1;
    if (csr.rows * out_stride * size_of(args.dtype) > kStreamBytes)
      range_.rows_ahead = 8192 / row_bytes + 1 + (row_id ? kGroupWindow : 0);
  }

  void operator()(int64_t first, int64_t last) const {
    RowRange range = range_;
    range.first = first, range.last = std::clamp(far_rows_, first, last);
    if (range.first < range.last) GCN_ACTIVE(spmm_kernel)(args_, range);
    range.first = range.last, range.last = last, range.far = false;
    if (range.first < range.last) GCN_ACTIVE(spmm_kernel)(args_, range);
  }
};

// Where each row of x is read many times, it pays to copy it first, a tile of columns at a time:
// the copy stays in a nearer cache and in the TLB, and no row of it straddles a line. A tile left
// in place would use only some of the cache's sets. If the copy can be `scaled`, the entries then
// need no values. Returns the bytes in a tile's row, or 0 for no copy.
int64_t tile_bytes(const SpmmArgs& args, bool scaled) {
  constexpr int64_t kReads = 24, kMostBytes = 4 << 20;
  const int64_t row_bytes = args.width * size_of(args.dtype), rows = args.csr.columns;
  if (args.csr.entries < kReads * rows || args.csr.entries < 1 << 14) return 0;
  const int64_t in_l2 = l2_bytes() * 9 / 10 / rows, most = kMostBytes / rows;
  if (row_bytes <= 2 * kLine) {
    int64_t padded = 4;
    while (padded < row_bytes) padded *= 2;
    return (scaled && padded <= most) || (padded > row_bytes && padded <= in_l2) ? padded : 0;
  }
  // With tiles of one line, walking the entries again for each costs more than L3's misses.
  const int64_t bytes = std::max(in_l2 / kLine, int64_t{2}) * kLine;
  return row_bytes >= 4 * bytes && bytes <= most ? bytes : 0;
}

// Each task has a tile of its own where there are enough of them, so that its core caches no other.
// Tasks that must share one take a part of the rows each.
void multiply_tiles(const SpmmArgs& args, const SpmmPlan& plan, int64_t bytes, int threads) {
  const int64_t size = size_of(args.dtype), rows = args.csr.columns, columns = bytes / size;
  const int64_t tiles = (args.width + columns - 1) / columns;
  const int64_t spacing = (rows * bytes + kLine - 1) / kLine * kLine;
  const int64_t work = args.csr.entries * std::max<int64_t>(args.width, 16);
  const int64_t tasks = threads_for(work, 1 << 16, threads);
  // Reading what another core has written is slow, so each makes its own copy of a small tile.
  const bool is_small = spacing <= 2 * l2_bytes();
  const auto copies = aligned_array<char>((is_small ? tasks : std::min(tiles, tasks)) * spacing);
  for (int64_t first = 0, together, rounds; first < tiles; first += together * rounds) {
    for (together = std::min(tiles - first, tasks); tasks % together != 0;) --together;
    rounds = (tiles - first) / together;
    const int64_t parts = tasks / together;
    const bool is_shared = parts > 1 && !is_small;
    const auto run = [&](int64_t task, int64_t round, bool copies_tile, bool multiplies) {
      // Tiles that are written at the same time lie far apart.
      const int64_t column = (first + task / parts * rounds + round) * columns, part = task % parts;
      char* const copy = copies.get() + (is_shared ? task / parts : task) * spacing;
      SpmmArgs tile = columns_of(args, column, std::min(columns, args.width - column));
      if (copies_tile) {
        GCN_ACTIVE(tile_kernel)(tile, plan.column_scale, is_shared ? rows * part / parts : 0,
                                is_shared ? rows * (part + 1) / parts : rows, copy, columns);
      }
      if (!multiplies) return;
      tile.x = {copy, columns};
      Product(tile, plan.row_id, plan.row_scale, args.width)(
          first_row_of(args.csr, part, parts), first_row_of(args.csr, part + 1, parts));
    };
    for (int64_t round = 0; round < rounds; ++round) {
      if (is_shared)
        parallel_for(tasks, threads, [&](int64_t task) { run(task, round, true, false); });
      parallel_for(tasks, threads, [&](int64_t task) { run(task, round, !is_shared, true); });
    }
  }
}

void multiply(SpmmArgs args, SpmmPlan plan, int threads) {
  // Scaling a copy of 16-bit features would round them a second time.
  const bool may_scale = plan.column_scale && args.dtype == sum_type(args.dtype);
  const int64_t bytes = tile_bytes(args, may_scale);
  if (plan.is_factored() && (!plan.column_scale || (may_scale && bytes > 0))) {
    args.value = nullptr, args.diagonal = plan.loops;
  } else {
    plan = {plan.row_id};
  }
  if (bytes > 0) return multiply_tiles(args, plan, bytes, threads);
  parallel_rows(args.csr, args.width, threads,
                Product(args, plan.row_id, plan.row_scale, args.width));
}

// The kernel streams its values, so they are put in the CSR's order first.
template <class S>
void multiply_reordered(SpmmArgs args, const SpmmPlan& plan, int threads) {
  const int64_t count = args.csr.entries;
  const std::unique_ptr<S[]> ordered(new S[count]);
  prefer_huge_pages(ordered.get(), count * sizeof(S));
  const S* value = static_cast<const S*>(args.value);
  parallel_ranges(count, threads_for(count, 1 << 13, threads), threads,
                  [&](int64_t, int64_t k, int64_t end) {
                    for (; k < end; ++k) ordered[k] = value[args.csr.order[k]];
                  });
  args.value = ordered.get();
  multiply(args, plan, threads);
}

// The rows from `end` on are zero. In a sampled batch, that is most of them.
void multiply_until(SpmmArgs args, const SpmmPlan& plan, int64_t end, int threads) {
  const int64_t rows = args.csr.rows, row_bytes = args.width * size_of(args.dtype);
  prefer_huge_pages(args.out, rows * row_bytes);
  if (plan.row_id) end = std::min((end + kGroupWindow - 1) / kGroupWindow * kGroupWindow, rows);
  if (!args.bias && end < rows) {
    zero_rows(args.out, rows, row_bytes, end, rows, threads);
    args.csr.rows = static_cast<int32_t>(end);
  }
  if (args.csr.rows == 0) return;
  if (!args.csr.order || !args.value) return multiply(args, plan, threads);
  const bool wide = args.dtype == Dtype::kFloat64;
  (wide ? multiply_reordered<double> : multiply_reordered<float>)(args, plan, threads);
}

}  // namespace

void spmm(const SpmmArgs& args, const SpmmPlan& plan, int threads) {
  const Csr& csr = args.csr;
  if (csr.rows == 0 || args.width == 0) return;
  // With narrow rows, leaving an entry out costs about as much as adding it.
  constexpr int64_t kLeastBytes = 128;
  const bool may_skip = args.width * size_of(args.dtype) >= kLeastBytes;
  LiveRows live = may_skip ? LiveRows(args.x, args.dtype, csr.columns, args.width, threads)
                           : LiveRows(csr.columns);
  const Dtype sums = sum_type(args.dtype);
  if (!live.is_all() &&
      !(is_finite(args.value, sums, csr.entries) && is_finite(args.diagonal, sums, csr.rows))) {
    live = LiveRows(csr.columns);
  }
  const int64_t own = args.diagonal ? live.end() : 0;
  if (live.is_all() || 2 * live.count() > live.rows) {
    return multiply_until(args, plan, std::max(end_of_entries(csr), own), threads);
  }
  // The values are in the order of the CSR unless it has one for the edges.
  const LiveEntries entries(csr, live, true, threads);
  SpmmArgs fewer = args;
  fewer.csr = entries.csr, fewer.csr.entries = entries.csr.rowptr[csr.rows];
  multiply_until(fewer, plan, std::max(end_of_entries(fewer.csr), own), threads);
}

}  // namespace gcn::cpu
