// Splits a search for neighbours over threads. Each query's answer depends on no other's.
#include "nearest.h"

#include <cmath>
#include <limits>
#include <vector>

#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {
namespace {

// Up to kQueries queries of one cloud.
struct Pass {
  const Cloud* cloud;
  int64_t first, work_before;
};

struct Found {
  std::vector<int32_t> points, queries;
};

int64_t room_for(const Cloud& cloud) {
  return (cloud.end_point - cloud.first_point + kPanel - 1) / kPanel * kPanel;
}

template <class T>
void pack(const NearestArgs& args, const Cloud& cloud, T* panels) {
  const int64_t width = args.width, size = cloud.end_point - cloud.first_point;
  std::fill_n(panels + (room_for(cloud) - kPanel) * width, kPanel * width,
              std::numeric_limits<T>::infinity());
  for (int64_t j = 0; j < size; ++j) {
    const T* point =
        static_cast<const T*>(args.points.data) + (cloud.first_point + j) * args.points.stride;
    T* to = panels + j / kPanel * kPanel * width + j % kPanel;
    for (int64_t c = 0; c < width; ++c) to[c * kPanel] = point[c];
  }
}

template <class T>
void search(const NearestArgs& args, const Pass* begin, const Pass* end, Found& out) {
  int64_t largest = 0;
  for (const Pass* pass = begin; pass < end; ++pass) {
    largest = std::max(largest, room_for(*pass->cloud));
  }
  const auto panels = aligned_array<T>(largest * args.width);
  const auto distances = aligned_array<T>(kQueries * largest);
  const auto found = aligned_array<int32_t>(kQueries * (largest + kPanel));
  int64_t counts[kQueries];
  const T bound = args.radius < 0
                      ? std::numeric_limits<T>::infinity()
                      : std::nextafter(static_cast<T>(args.radius * args.radius), T{-1});
  const auto kernel = GCN_ACTIVE(nearest_kernel);

  for (const Pass* pass = begin; pass < end; ++pass) {
    const Cloud& cloud = *pass->cloud;
    if (pass == begin || pass[-1].cloud != &cloud) pack(args, cloud, panels.get());
    const int64_t room = room_for(cloud);
    const int count = static_cast<int>(std::min<int64_t>(kQueries, cloud.end_query - pass->first));
    const T* queries = static_cast<const T*>(args.queries.data) + pass->first * args.queries.stride;
    kernel({args.dtype, args.width, cloud.end_point - cloud.first_point, room, panels.get(),
            Rows{queries, args.queries.stride}, count, args.most, bound,
            args.skips_self ? pass->first - cloud.first_point : -kQueries, distances.get(),
            found.get(), counts});
    for (int q = 0; q < count; ++q) {
      int32_t* const ids = found.get() + q * (room + kPanel);
      const int64_t kept = std::min(counts[q], args.most);
      if (counts[q] > kMostRanked) {
        const T* d = distances.get() + q * room;
        const auto is_nearer = [d](int32_t a, int32_t b) {
          return d[a] < d[b] || (d[a] == d[b] && a < b);
        };
        std::nth_element(ids, ids + kept, ids + counts[q], is_nearer);
        std::sort(ids, ids + kept, is_nearer);
      }
      for (int64_t k = 0; k < kept; ++k) ids[k] += static_cast<int32_t>(cloud.first_point);
      out.points.insert(out.points.end(), ids, ids + kept);
      out.queries.insert(out.queries.end(), kept, static_cast<int32_t>(pass->first + q));
    }
  }
}

}  // namespace

void run(const NearestArgs& args, int64_t* (*allocate)(void*, int64_t), void* context,
         int threads) {
  std::vector<Pass> passes;
  int64_t work = 0;
  for (const Cloud* cloud = args.clouds; cloud < args.clouds + args.count; ++cloud) {
    if (room_for(*cloud) == 0 || args.most == 0) continue;
    for (int64_t first = cloud->first_query; first < cloud->end_query; first += kQueries) {
      passes.push_back({cloud, first, work});
      work += (room_for(*cloud) + 4 * kPanel) * (args.width + 8);  // with the cost of choosing
    }
  }
  constexpr int64_t kGrain = 1 << 16;
  const int parts = threads_for(work, kGrain, threads);
  const auto first_of = [&](int64_t part) {
    return std::partition_point(passes.data(), passes.data() + passes.size(),
                                [&](const Pass& p) { return p.work_before * parts < work * part; });
  };
  std::vector<Found> found(parts);
  const auto search_typed = args.dtype == Dtype::kFloat64 ? search<double> : search<float>;
  run_tasks(parts, threads,
            [&](int64_t p) { search_typed(args, first_of(p), first_of(p + 1), found[p]); });

  std::vector<int64_t> starts(1);
  for (const Found& part : found) starts.push_back(starts.back() + part.points.size());
  int64_t* const out = allocate(context, starts.back());
  prefer_huge_pages(out, 16 * starts.back());
  parallel_for(parts, threads, [&](int64_t p) {
    std::copy(found[p].points.begin(), found[p].points.end(), out + starts[p]);
    std::copy(found[p].queries.begin(), found[p].queries.end(), out + starts.back() + starts[p]);
  });
}

}  // namespace gcn::cpu
