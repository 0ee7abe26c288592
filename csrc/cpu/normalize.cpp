// One pass over the rows finds their scales, and one over the edges applies them.
#include "normalize.h"

#include <cmath>

#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {
namespace {

template <class T>
Normalized normalize(const NormalizeArgs& args, int threads) {
  const Csr csr = args.csr;
  const T* const weight = static_cast<const T*>(args.weight);
  T *const row_scale = static_cast<T*>(args.row_scale), *const loops = static_cast<T*>(args.loops),
           *const column_scale = static_cast<T*>(args.column_scale),
           *const diagonal = static_cast<T*>(args.diagonal),
           *const values = static_cast<T*>(args.values);
  const bool only_missing = args.self_loops == SelfLoops::kMissing;
  const bool inside = only_missing || args.self_loops == SelfLoops::kAdd;
  const auto edge_at = [&](int32_t k) { return csr.order ? csr.order[k] : k; };
  constexpr int64_t kGrain = 1 << 14;
  const int parts = threads_for(int64_t{csr.entries} + csr.rows, kGrain, threads);
  std::atomic<bool> negative{false}, repeated{false};

  parallel_ranges(csr.rows, parts, threads, [&](int64_t, int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int32_t begin = csr.rowptr[i], end = csr.rowptr[i + 1];
      int32_t own = 0;
      for (int32_t k = begin; inside && k < end; ++k) own += csr.col[k] == i;
      // Of a node's own loops, only the last one counts.
      int32_t dropped = only_missing && own > 1 ? own - 1 : 0;
      if (dropped) repeated = true;
      double sum = weight ? 0 : end - begin - dropped;
      for (int32_t k = begin; weight && k < end; ++k) {
        if (dropped && csr.col[k] == i) {
          --dropped;
        } else {
          sum += weight[edge_at(k)];
        }
      }
      const T loop = only_missing && own ? 0 : static_cast<T>(args.loop_weight);
      const T degree = static_cast<T>(sum) + (inside ? loop : 0);
      T scale = 1;
      if (args.normalization != Normalization::kNone) {
        if (column_scale && degree < 0) negative = true;
        scale = degree == 0 ? 0 : 1 / (column_scale ? std::sqrt(degree) : degree);
      }
      if (column_scale) column_scale[i] = scale;
      const int32_t entries = end - begin + (inside ? 1 - own : 0);
      row_scale[i] = args.mean ? scale * (1 / static_cast<T>(std::max(entries, 1))) : scale;
      if (loops) {
        loops[i] = loop;
        diagonal[i] = inside ? loop * row_scale[i] * (column_scale ? scale : 1) : loop;
      }
    }
  });

  prefer_huge_pages(values, csr.entries * sizeof(T));
  parallel_ranges(csr.entries, parts, threads, [&](int64_t, int64_t first, int64_t last) {
    for (int64_t e = first; e < last; ++e) {
      const T scale = row_scale[args.row[e]] * (column_scale ? column_scale[args.column[e]] : 1);
      values[e] = weight ? weight[e] * scale : scale;
    }
  });
  for (int32_t i = 0; repeated && i < csr.rows; ++i) {
    bool is_last = true;
    for (int32_t k = csr.rowptr[i + 1]; k-- > csr.rowptr[i];) {
      if (csr.col[k] == i && !std::exchange(is_last, false)) values[edge_at(k)] = 0;
    }
  }
  return {negative, repeated};
}

}  // namespace

Normalized run(const NormalizeArgs& args, int threads) {
  return (args.dtype == Dtype::kFloat64 ? normalize<double> : normalize<float>)(args, threads);
}

}  // namespace gcn::cpu
