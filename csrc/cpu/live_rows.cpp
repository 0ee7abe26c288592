#include "live_rows.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "jobs.h"
#include "memory.h"
#include "rows.h"

namespace gcn::cpu {
namespace {

bool is_live_row(Rows x, Dtype dtype, int64_t row, int64_t width) {
  const int64_t size = size_of(dtype);
  const uint64_t signs = size == 8   ? 1ull << 63
                         : size == 4 ? 0x80000000'80000000
                                     : 0x8000'8000'8000'8000;
  const char* from = static_cast<const char*>(x.data) + row * x.stride * size;
  return GCN_ACTIVE(has_nonzero_kernel)(from, width * size, ~signs);
}

template <class T>
bool is_finite_row(const T* row, int64_t width, int64_t step) {
  int32_t is_bad = 0;  // without a branch, so that the loop is vectorised
  for (int64_t c = 0; c < width; ++c) is_bad |= !(row[c * step] * 0 == 0);
  return !is_bad;
}

}  // namespace

bool is_finite(const void* data, Dtype dtype, int64_t rows, int64_t width, int64_t row,
               int64_t column) {
  if (width == 1 || (rows > 1 && row < column)) std::swap(rows, width), std::swap(row, column);
  const auto check = [&](const auto* values) {
    for (int64_t r = 0; values && r < rows; ++r, values += row) {
      if (!(column == 1 ? is_finite_row(values, width, 1) : is_finite_row(values, width, column)))
        return false;
    }
    return true;
  };
  return dtype == Dtype::kFloat64 ? check(static_cast<const double*>(data))
                                  : check(static_cast<const float*>(data));
}

bool has_zero_rows(Rows x, Dtype dtype, int64_t rows, int64_t width) {
  constexpr int64_t kSample = 32, kLeastElements = 1 << 14;
  if (rows < kSample || rows * width < kLeastElements) return false;
  int64_t zeros = 0;
  for (int64_t k = 0; k < kSample && 4 * zeros < kSample; ++k) {
    // An odd offset keeps the sample out of step with labels on every second or tenth node.
    zeros += !is_live_row(x, dtype, rows * k / kSample + k * 7 % (rows / kSample), width);
  }
  return 4 * zeros >= kSample;
}

LiveRows::LiveRows(Rows x, Dtype dtype, int64_t count, int64_t width, int threads) : rows(count) {
  if (!has_zero_rows(x, dtype, rows, width)) return;
  is_live.resize(rows), list.resize(rows);
  const int64_t tasks = threads_for(rows * width, 1 << 16, threads);
  parallel_ranges(rows, tasks > 1 ? 8 * tasks : 1, threads, [&](int64_t, int64_t row, int64_t end) {
    for (; row < end; ++row) is_live[row] = is_live_row(x, dtype, row, width);
  });
  int64_t found = 0;
  for (int64_t row = 0; row < rows; ++row)
    list[found] = static_cast<int32_t>(row), found += is_live[row];
  list.resize(found);
}

std::optional<std::vector<Nonzeros>> find_nonzeros(Rows x, Dtype dtype, int64_t rows, int64_t width,
                                                   int64_t rarity, int threads) {
  const int64_t size = size_of(dtype), samples = std::min<int64_t>(rows, 32);
  const auto row_at = [&](int64_t row) {
    return static_cast<const char*>(x.data) + row * x.stride * size;
  };
  std::vector<int32_t> columns(width);
  for (int64_t k = 0, found = 0; k < samples; ++k) {
    found += GCN_ACTIVE(nonzero_columns_kernel)(dtype, row_at(rows * k / samples), width,
                                                columns.data());
    if (found * rarity > samples * width) return std::nullopt;
  }
  // The sample may have missed the fuller rows.
  std::atomic<int64_t> room{2 * rows * width / rarity};
  std::vector<Nonzeros> parts(threads_for(rows * width, 1 << 17, threads));
  const auto count = static_cast<int64_t>(parts.size());
  run_tasks(count, threads, [&](int64_t part) {
    Nonzeros mine;
    std::vector<int32_t> found(width);
    int64_t unpaid = 0;
    for (int64_t row = rows * part / count; row < rows * (part + 1) / count; ++row) {
      const int64_t n = GCN_ACTIVE(nonzero_columns_kernel)(dtype, row_at(row), width, found.data());
      mine.row.insert(mine.row.end(), n, static_cast<int32_t>(row));
      mine.column.insert(mine.column.end(), found.begin(), found.begin() + n);
      mine.value.resize(mine.row.size() * size);
      char* to = mine.value.data() + (mine.row.size() - n) * size;
      for (int64_t k = 0; k < n; ++k, to += size) {
        const char* from = row_at(row) + found[k] * size;
        size == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, 8);
      }
      if ((unpaid += n) > 1 << 14 && (room -= std::exchange(unpaid, 0)) < 0) return;
    }
    room -= unpaid, parts[part] = std::move(mine);
  });
  if (room < 0) return std::nullopt;
  return parts;
}

LiveEntries::LiveEntries(const Csr& whole, const LiveRows& live, bool by_column, int threads)
    : rowptr_(whole.rows + 1),
      col_(new int32_t[whole.entries + 1]),
      order_(new int32_t[whole.entries + 1]),
      csr(whole) {
  const uint8_t* is_live = live.is_live.data();
  const auto keeps = [&](int64_t row, int64_t k) {
    return is_live[by_column ? whole.col[k] : row];
  };
  parallel_rows(whole, 1, threads, [&](int64_t row, int64_t last) {
    for (; row < last; ++row) {
      int32_t kept = 0;
      for (int64_t k = whole.rowptr[row]; k < whole.rowptr[row + 1]; ++k) kept += keeps(row, k);
      rowptr_[row + 1] = kept;
    }
  });
  std::partial_sum(rowptr_.begin(), rowptr_.end(), rowptr_.begin());
  parallel_rows(whole, 1, threads, [&](int64_t row, int64_t last) {
    for (; row < last; ++row) {
      for (int32_t k = whole.rowptr[row], to = rowptr_[row]; to < rowptr_[row + 1]; ++k) {
        col_[to] = whole.col[k], order_[to] = whole.order ? whole.order[k] : k;
        to += keeps(row, k);
      }
    }
  });
  // The kernels look a little way ahead, to prefetch.
  const int64_t kept = rowptr_.back(),
                ahead = std::min<int64_t>(whole.entries - kept, 2 * kMaxEdgesAhead);
  std::fill_n(col_.get() + kept, ahead, 0), std::fill_n(order_.get() + kept, ahead, 0);
  csr.rowptr = rowptr_.data(), csr.col = col_.get(), csr.order = order_.get();
}

int64_t end_of_entries(const Csr& csr) {
  return std::lower_bound(csr.rowptr, csr.rowptr + csr.rows, csr.rowptr[csr.rows]) - csr.rowptr;
}

void zero_rows(void* out, int64_t rows, int64_t row_bytes, int64_t first, int64_t last,
               int threads) {
  char *begin = static_cast<char*>(out) + first * row_bytes,
       *end = begin + (last - first) * row_bytes;
  if (const auto [from, to] = release_pages(begin, end, rows * row_bytes); from < to) {
    std::memset(begin, 0, from - begin), std::memset(to, 0, end - to);
    return;
  }
  parallel_ranges(
      end - begin, threads_for(end - begin, 1 << 17, threads), threads,
      [&](int64_t, int64_t from, int64_t to) { std::memset(begin + from, 0, to - from); });
}

void zero_gaps(const LiveRows& live, void* out, int64_t row_bytes, int threads) {
  if (live.is_all()) return;
  const int64_t end = live.end(), tasks = threads_for(end * row_bytes, 1 << 17, threads);
  parallel_ranges(end, tasks, threads, [&](int64_t, int64_t first, int64_t last) {
    for_gaps(live, first, last,
             [&](int64_t from, int64_t to) { zero_rows(out, live.rows, row_bytes, from, to, 1); });
  });
  zero_rows(out, live.rows, row_bytes, end, live.rows, threads);
}

void add_live_rows(const AddArgs& args, int threads) {
  const LiveRows live(args.x, args.dtype, args.rows, args.width, threads);
  const auto add = [&](auto* total) {
    const auto* x = static_cast<decltype(&std::as_const(*total))>(args.x.data);
    parallel_ranges(live.count(), threads_for(live.count() * args.width, 1 << 15, threads), threads,
                    [&, width = args.width](int64_t, int64_t place, int64_t last) {
                      for (; place < last; ++place) {
                        const auto* from = x + live[place] * args.x.stride;
                        auto* to = total + live[place] * width;
                        for (int64_t c = 0; c < width; ++c) to[c] += from[c];
                      }
                    });
  };
  args.dtype == Dtype::kFloat64 ? add(static_cast<double*>(args.total))
                                : add(static_cast<float*>(args.total));
}

}  // namespace gcn::cpu
