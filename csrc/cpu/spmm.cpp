// Splits the sparse product over threads, and decides what to prefetch.
#include <memory>

#include "api.h"
#include "isa.h"
#include "memory.h"
#include "rows.h"

namespace gcn::cpu {
namespace {

// The output's lines are fetched ahead once it is beyond a share of L3.
constexpr int64_t kStreamBytes = 8 << 20;
constexpr int64_t kLine = 64;

void multiply_columns(const SpmmArgs& args, const int32_t* row_id, int64_t out_stride,
                      int threads) {
  const Csr& csr = args.csr;
  const int64_t row_bytes = args.width * size_of(args.dtype);
  // Prefetching only costs time while x fits well in L2. The last rows have nothing after them.
  const int32_t* end = csr.rowptr + csr.rows + 1;
  const int64_t with_entries_ahead =
      std::upper_bound(csr.rowptr, end, csr.entries - kMaxEdgesAhead) - csr.rowptr - 1;
  const int64_t far_rows = csr.columns * row_bytes > l2_bytes() / 2 ? with_entries_ahead : 0;
  const bool streams = csr.rows * row_bytes > kStreamBytes;
  const int64_t rows_ahead = streams ? 8192 / row_bytes + 1 + (row_id ? kGroupWindow : 0) : 0;

  const auto kernel = active_isa().spmm;
  parallel_rows(csr, args.width, threads, [&](int64_t first, int64_t last) {
    const int64_t middle = std::clamp(far_rows, first, last);
    if (first < middle) kernel(args, {first, middle, row_id, out_stride, true, rows_ahead});
    if (middle < last) kernel(args, {middle, last, row_id, out_stride, false, 0});
  });
}

// Where each row of x is read many times, it pays to copy it first, a tile of columns at a time:
// the copy fits in L2, where x does not, and no row of it straddles a line. A tile left in place
// would use only some of the cache's sets. Returns the bytes in a tile's row, or 0 for no copy.
int64_t tile_bytes(const SpmmArgs& args) {
  constexpr int64_t kReads = 24;
  const int64_t row_bytes = args.width * size_of(args.dtype), rows = args.csr.columns;
  if (args.csr.entries < kReads * rows || args.csr.entries < 1 << 14) return 0;
  const int64_t room = l2_bytes() * 9 / 10 / rows;
  if (row_bytes < kLine) {
    int64_t padded = 8;
    while (padded < row_bytes) padded *= 2;
    return padded > row_bytes && row_bytes > 8 && padded <= room ? padded : 0;
  }
  // With tiles of one line, walking the entries again for each costs more than L3's misses.
  return row_bytes > 4 * room && room >= 2 * kLine ? room / kLine * kLine : 0;
}

void multiply(const SpmmArgs& args, const int32_t* row_id, int threads) {
  const int64_t size = size_of(args.dtype), rows = args.csr.columns, bytes = tile_bytes(args);
  prefer_huge_pages(args.out, args.csr.rows * args.width * size);
  if (bytes == 0) return multiply_columns(args, row_id, args.width, threads);

  const auto copy = aligned_array<char>(rows * bytes);
  for (int64_t column = 0; column < args.width; column += bytes / size) {
    SpmmArgs tile = args;
    tile.x = {copy.get(), bytes / size};
    tile.width = std::min(bytes / size, args.width - column);
    tile.out = static_cast<char*>(args.out) + column * size;
    if (args.bias)
      tile.bias = static_cast<const char*>(args.bias) + column * size_of(sum_type(args.dtype));
    const char* from = static_cast<const char*>(args.x.data) + column * size;
    parallel_ranges(
        rows, threads_for(rows, 1 << 10, threads), threads, [&](int64_t, int64_t row, int64_t end) {
          for (; row < end; ++row) {
            __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) +
                                                             (row + 24) * args.x.stride * size));
            std::copy_n(from + row * args.x.stride * size, tile.width * size,
                        copy.get() + row * bytes);
          }
        });
    multiply_columns(tile, row_id, args.width, threads);
  }
}

// The kernel streams its values, so they are put in the CSR's order first.
template <class S>
void multiply_reordered(SpmmArgs args, int threads) {
  const int64_t count = args.csr.entries;
  const std::unique_ptr<S[]> ordered(new S[count]);
  prefer_huge_pages(ordered.get(), count * sizeof(S));
  const S* value = static_cast<const S*>(args.value);
  parallel_ranges(count, threads_for(count, 1 << 13, threads), threads,
                  [&](int64_t, int64_t k, int64_t end) {
                    for (; k < end; ++k) ordered[k] = value[args.csr.order[k]];
                  });
  args.value = ordered.get();
  multiply(args, nullptr, threads);
}

}  // namespace

void spmm(const SpmmArgs& args, const int32_t* row_id, int threads) {
  if (args.csr.rows == 0 || args.width == 0) return;
  if (!args.csr.order) return multiply(args, row_id, threads);
  const bool wide = args.dtype == Dtype::kFloat64;
  (wide ? multiply_reordered<double> : multiply_reordered<float>)(args, threads);
}

}  // namespace gcn::cpu
