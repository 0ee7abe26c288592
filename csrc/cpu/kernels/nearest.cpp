// The search for neighbours, compiled once for each instruction set.
//
// Distances are sums of squared differences, which lose no digits far from the origin as a product
// of matrices would. Choosing among them takes no heap, whose branches cannot be predicted: the
// minima of some groups of points give a bound that few points pass, and those are ranked by
// counting.
#include "../nearest.h"

#include "simd.h"

namespace gcn::cpu {
namespace {

template <class T, int kLanes, int kTile>
struct Search {
  using S = Simd<T, kLanes>;
  using Vec = typename S::Vec;
  using Ints = decltype(Vec{} < Vec{});
  static constexpr T kFar = static_cast<T>(__builtin_inf());
  static constexpr int kRows = 4;  // queries in a tile, beside kTile vectors of points
  static_assert(kQueries % kRows == 0 && kPanel % (kTile * kLanes) == 0);

  static GCN_INLINE void measure_tile(const T* const* queries, const T* panel, int64_t width,
                                      T* out, int64_t room) {
    Vec sums[kRows][kTile] = {};
    for (int64_t c = 0; c < width; ++c) {
      GCN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        GCN_UNROLL
        for (int v = 0; v < kTile; ++v) {
          const Vec difference = S::load(panel + c * kPanel + v * kLanes) - S::splat(queries[r][c]);
          sums[r][v] = S::fma(difference, difference, sums[r][v]);
        }
      }
    }
    GCN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      GCN_UNROLL
      for (int v = 0; v < kTile; ++v) {
        S::store(out + r * room + v * kLanes, S::smaller(sums[r][v], S::splat(kFar)));
      }
    }
  }

  static void measure(const NearestJob job) {
    const T* queries[kQueries];  // the last one fills up its tile
    for (int q = 0; q < kQueries; ++q) {
      queries[q] =
          static_cast<const T*>(job.queries.data) + lesser(q, job.count - 1) * job.queries.stride;
    }
    for (int64_t j = 0; j < job.room; j += kTile * kLanes) {
      const T* panel = static_cast<const T*>(job.panels) + j / kPanel * kPanel * job.width;
      for (int q = 0; q < job.count; q += kRows) {
        measure_tile(queries + q, panel + j % kPanel, job.width,
                     static_cast<T*>(job.distances) + q * job.room + j, job.room);
      }
    }
  }

  // Bit i says whether a[i] <= b[i].
  static GCN_INLINE uint64_t not_above(Vec a, Vec b) {
    [[maybe_unused]] constexpr bool kSingle = sizeof(T) == 4;
#ifdef __AVX512F__
    if constexpr (kSingle) return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
    if constexpr (!kSingle) return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ);
#elif defined(__AVX2__)
    if constexpr (kSingle) return _mm256_movemask_ps(bits_as<__m256>(a <= b));
    if constexpr (!kSingle) return _mm256_movemask_pd(bits_as<__m256d>(a <= b));
#else
    const Ints holds = a <= b;
    uint64_t bits = 0;
    for (int i = 0; i < kLanes; ++i) bits |= holds[i] & (1 << i);
    return bits;
#endif
  }

  // At least `most` points are this near: it is the `most`-th smallest of the groups' minima.
  static T bound_for(const T* distances, int64_t room, int most, int groups) {
    T minima[kMostRanked];
    for (int g = 0; g < groups; g += kPanel) {
      Vec least[kPanel / kLanes];
      for (Vec& each : least) each = S::splat(kFar);
      for (int64_t j = g; j < room; j += groups) {
        GCN_UNROLL
        for (int v = 0; v < kPanel / kLanes; ++v) {
          least[v] = S::smaller(S::load(distances + j + v * kLanes), least[v]);
        }
      }
      __builtin_memcpy(minima + g, least, sizeof least);
    }
    Vec best = S::splat(kFar);
    for (int g = 0; g < groups; g += kTile * kLanes) {
      Ints nearer[kTile] = {};
      for (int i = 0; i < groups; ++i) {
        GCN_UNROLL
        for (int v = 0; v < kTile; ++v) {
          const Vec own = S::load(minima + g + v * kLanes);
          nearer[v] = S::splat(minima[i]) <= own ? nearer[v] + 1 : nearer[v];
        }
      }
      for (int v = 0; v < kTile; ++v) {
        best = nearer[v] >= most ? S::smaller(S::load(minima + g + v * kLanes), best) : best;
      }
    }
    T bound = kFar;
    for (int i = 0; i < kLanes; ++i) bound = lesser(bound, T{best[i]});
    return bound;
  }

  // Lists the points within `bound` in their order, and may write a few places more.
  static int64_t collect(const T* distances, int64_t size, int64_t self, T bound, int32_t* found) {
    constexpr uint64_t kOne = 1, kLast = kOne << (kPanel - 1);
    int64_t count = 0;
    for (int64_t j = 0; j < size; j += kPanel) {
      uint64_t bits = 0;
      GCN_UNROLL
      for (int v = 0; v < kPanel; v += kLanes) {
        bits |= not_above(S::load(distances + j + v), S::splat(bound)) << v;
      }
      if (size - j < kPanel) bits &= (kOne << (size - j)) - 1;
      if (static_cast<uint64_t>(self - j) < kPanel) bits &= ~(kOne << (self - j));
      int32_t* to = found + count;
      count += __builtin_popcountll(bits);
      do {  // four at a time, so that this seldom repeats and its branch is predicted
        GCN_UNROLL
        for (int i = 0; i < 4; ++i, bits &= bits - 1) {
          *to++ = static_cast<int32_t>(j) + __builtin_ctzll(bits | kLast);
        }
      } while (bits);
    }
    return count;
  }

  // A candidate's place is the number of those that are nearer, or as near and listed before it.
  static void rank(const T* distances, int32_t* found, int count) {
    T near[kMostRanked + kLanes];
    int32_t ids[kMostRanked];
    for (int i = 0; i < count; ++i) ids[i] = found[i], near[i] = distances[found[i]];
    S::store(near + count, Vec{});
    Ints lanes;
    for (int i = 0; i < kLanes; ++i) lanes[i] = i;
    for (int first = 0; first < count; first += kLanes) {
      const Vec own = S::load(near + first);
      Ints place = {};
      for (int i = 0; i < count; ++i) {
        const Vec other = S::splat(near[i]);
        place -= (other < own) | ((other == own) & (lanes > i - first));
      }
      for (int i = 0; i < lesser(kLanes, count - first); ++i) found[place[i]] = ids[first + i];
    }
  }

  static void run(const NearestJob job) {
    measure(job);
    // With three groups for each neighbour, few of them hold two.
    const int64_t groups = ceil_div(3 * job.most, kPanel) * kPanel;
    const bool has_groups = groups <= kMostRanked && job.size > 2 * job.most;
    for (int q = 0; q < job.count; ++q) {
      T* const distances = static_cast<T*>(job.distances) + q * job.room;
      int32_t* const found = job.found + q * (job.room + kPanel);
      const int64_t self = job.self + q;
      if (self >= 0) distances[self] = kFar;
      const T radius = static_cast<T>(job.bound);
      const bool tries_radius = radius < kFar || !has_groups;
      int64_t count = tries_radius ? collect(distances, job.size, self, radius, found) : job.size;
      if (has_groups && count > 2 * job.most) {
        const T bound =
            bound_for(distances, job.room, static_cast<int>(job.most), static_cast<int>(groups));
        count = collect(distances, job.size, self, lesser(bound, radius), found);
      }
      if (count <= kMostRanked) rank(distances, found, static_cast<int>(count));
      job.counts[q] = count;
    }
  }
};

}  // namespace

template <Isa kIsa>
void nearest_kernel(const NearestJob& job) {
  constexpr int kBytes = kTraits<kIsa>.bytes, kTile = kTraits<kIsa>.registers / 8;
  if (job.dtype == Dtype::kFloat64) return Search<double, kBytes / 8, kTile>::run(job);
  Search<float, kBytes / 4, kTile>::run(job);
}
template void nearest_kernel<Isa::GCN_ISA>(const NearestJob&);

}  // namespace gcn::cpu
