// Reorders a CSR's rows so that rows of equal length follow each other.
//
// With narrow features, a short row costs less than the mispredicted branch at its end. Rows move
// only within a window, which keeps whatever locality the graph's numbering has.
#include "api.h"
#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {

void group_rows(const GroupArgs& args, int threads) {
  constexpr int32_t kLongest = 32;  // beyond this, one branch no longer matters
  const Csr& csr = args.csr;
  const int64_t windows = (int64_t{csr.rows} + kGroupWindow - 1) / kGroupWindow;
  const int64_t count = csr.entries;
  const auto* value = static_cast<const char*>(args.value);
  auto* new_value = static_cast<char*>(args.new_value);
  prefer_huge_pages(args.new_col, count * 4);
  if (value) prefer_huge_pages(new_value, count * args.value_size);
  const auto length = [&](int64_t i) { return csr.rowptr[i + 1] - csr.rowptr[i]; };

  args.new_rowptr[0] = 0;
  const int64_t tasks = threads_for(count + csr.rows, 1 << 14, threads);
  parallel_ranges(windows, tasks, threads, [&](int64_t, int64_t window, int64_t end) {
    for (; window < end; ++window) {
      const int64_t first = window * kGroupWindow;
      const int64_t last = std::min<int64_t>(first + kGroupWindow, csr.rows);
      int32_t start[kLongest + 2] = {};
      for (int64_t i = first; i < last; ++i) ++start[std::min(length(i), kLongest) + 1];
      for (int32_t n = 0; n < kLongest; ++n) start[n + 1] += start[n];
      for (int64_t i = first; i < last; ++i) {
        args.row_id[first + start[std::min(length(i), kLongest)]++] = static_cast<int32_t>(i);
      }

      int64_t to = csr.rowptr[first];
      for (int64_t r = first; r < last; ++r) {
        const int64_t from = csr.rowptr[args.row_id[r]], n = length(args.row_id[r]);
        std::copy_n(csr.col + from, n, args.new_col + to);
        if (value) {
          std::copy_n(value + from * args.value_size, n * args.value_size,
                      new_value + to * args.value_size);
        }
        args.new_rowptr[r + 1] = static_cast<int32_t>(to += n);
      }
    }
  });
}

}  // namespace gcn::cpu
