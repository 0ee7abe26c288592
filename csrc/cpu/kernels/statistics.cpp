// The statistics of each row's messages, compiled once for each instruction set. One thread owns a
// row, so the thread count changes no bit.
//
// A row is read a chunk of edges at a time. Each statistic has its own short loop over one vector
// of a chunk's columns, which is in L1 by then, so memory is read once however many are wanted.
#include "../statistics.h"

#include "../../summary.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

constexpr int kChunk = 32;  // edges; the same columns of the next chunk are prefetched
constexpr int kTile = 16;   // the vectors of columns that are carried from chunk to chunk

template <class S, int W>
struct Math {
  using Number = S;
  using Value = Vector<S, W>;

  static GCN_INLINE Value exp_of_negative(Value v) {
    Value one[] = {v};
    cpu::exp_of_negative<S, W>(one);
    return one[0];
  }

  static GCN_INLINE Value sqrt(Value v) {
#ifdef __AVX512F__
    if constexpr (sizeof(S) == 4) return _mm512_maskz_sqrt_ps(0xffff, v);
#elif defined(__AVX2__)
    if constexpr (sizeof(S) == 4) return _mm256_sqrt_ps(v);
#endif
    for (int i = 0; i < W; ++i)
      v[i] = sizeof(S) == 4 ? __builtin_sqrtf(v[i]) : __builtin_sqrt(v[i]);
    return v;
  }
};

// One vector of columns, or the fewer that are left. The other lanes read as 0.
template <class S, int W>
struct Part {
  using Vec = Vector<S, W>;
  static constexpr int kWords = sizeof(S) / 4;
  int64_t column;
  int count;

  GCN_INLINE Part(int64_t first, int64_t end)
      : column(first), count(static_cast<int>(lesser<int64_t>(end - first, W))) {}

  GCN_INLINE unsigned mask() const { return (1u << count * kWords) - 1; }

  GCN_INLINE Vec load(const void* rows, int64_t offset) const {
    const S* const from = static_cast<const S*>(rows) + (offset + column);
    if (count == W) return Simd<S, W>::load(from);
#ifdef __AVX512F__
    if constexpr (sizeof(Vec) == 64) return bits_as<Vec>(_mm512_maskz_loadu_ps(mask(), from));
#elif defined(__AVX2__)
    if constexpr (sizeof(Vec) == 32) {
      const __m256i words = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
      const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count * kWords), words);
      return bits_as<Vec>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask));
    }
#endif
    Vec v = {};
    GCN_UNROLL
    for (int i = 0; i < W - 1; ++i) v[i] = i < count ? from[i] : 0;
    return v;
  }

  GCN_INLINE void store(void* rows, int64_t offset, Vec v) const {
    S* const to = static_cast<S*>(rows) + (offset + column);
    if (count == W) return Simd<S, W>::store(to, v);
#ifdef __AVX512F__
    if constexpr (sizeof(Vec) == 64) return _mm512_mask_storeu_ps(to, mask(), bits_as<__m512>(v));
#endif
    GCN_UNROLL
    for (int i = 0; i < W - 1; ++i) {
      if (i < count) to[i] = v[i];
    }
  }

  GCN_INLINE void fetch(const void* rows, int64_t offset) const {
    prefetch<1>(rows, (offset + column) * sizeof(S));
  }
};

GCN_INLINE int64_t edge_of(const Csr& csr, int64_t k) { return csr.order ? csr.order[k] : k; }

GCN_INLINE int64_t ahead_of(const Csr& csr, int64_t k) {
  return lesser<int64_t>(k + kChunk, csr.entries - 1);
}

template <class S, int W>
class Kernel {
  using V = Simd<S, W>;
  using Vec = typename V::Vec;
  using Ints = decltype(Vec{} < Vec{});
  using M = Math<S, W>;
  using P = Part<S, W>;

  // Columns [first, last) of a row with the entries [begin, end), all in one head.
  struct Tile {
    int64_t row, begin, end, first, last;
    int64_t shift, step;  // statistic s of column c is at c + shift + s * step in the row's result
  };

  template <class Body>
  static GCN_INLINE void for_tiles(const Groups& args, int64_t row, int64_t last,
                                   const Body& body) {
    const int64_t channels = args.width / args.heads;
    for (; row < last; ++row) {
      for (int64_t head = 0; head < args.width; head += channels) {
        for (int64_t c = head; c < head + channels; c += kTile * W) {
          body(Tile{row, args.csr.rowptr[row], args.csr.rowptr[row + 1], c,
                    lesser(c + kTile * W, head + channels), head * (args.statistics - 1),
                    channels});
        }
      }
    }
  }

  static GCN_INLINE Vec input(const Groups& args, P part, int64_t k) {
    if (!args.x.data) return part.load(args.edge.data, edge_of(args.csr, k) * args.edge.stride);
    const Vec x = part.load(args.x.data, args.csr.col[k] * args.x.stride);
    if (!args.edge.data) return x;
    return x + part.load(args.edge.data, edge_of(args.csr, k) * args.edge.stride);
  }

  static GCN_INLINE void fetch(const Groups& args, P part, int64_t k) {
    if (args.edge.data) part.fetch(args.edge.data, edge_of(args.csr, k) * args.edge.stride);
    if (args.x.data) part.fetch(args.x.data, args.csr.col[k] * args.x.stride);
  }

  // The largest of sign * m, times the sign again; and how many of m equal it.
  template <int kSign>
  static GCN_INLINE void find_extreme(const Vec* m, int count, Vec& best, Vec& ties) {
    best = m[0], ties = V::splat(1);
    for (int k = 1; k < count; ++k) {
      const auto beats = kSign > 0 ? m[k] > best : m[k] < best;
      ties = beats ? V::splat(1) : m[k] == best ? ties + 1 : ties;
      best = m[k] == m[k] ? (beats ? m[k] : best) : m[k];  // a NaN then stays
    }
  }

  static GCN_INLINE Summary<M> of_chunk(const Groups& args, const Frame<M>& frame, P part,
                                        int64_t begin, int count) {
    Summary<M> s = {};
    Vec m[kChunk], offsets = {};
    s.count = V::splat(count);
    int staged = 0;
    do {
      fetch(args, part, ahead_of(args.csr, begin + staged));
      m[staged] = message_of<M>(args, input(args, part, begin + staged));
      s.sum += m[staged], offsets += m[staged] - frame.origin;
    } while (++staged < count);
    if (wants_spread(args)) {
      s.mean = offsets / s.count;
      for (int k = 0; k < count; ++k) {
        const Vec distance = m[k] - frame.origin - s.mean;
        s.squares = V::fma(distance, distance, s.squares);
      }
    }
    if (wants(args, Statistic::kMin)) find_extreme<-1>(m, count, s.least, s.least_ties);
    if (wants(args, Statistic::kMax)) find_extreme<1>(m, count, s.most, s.most_ties);
    if (wants(args, Statistic::kSoftmaxSum)) {
      s.peak = frame.sign * m[0];
      for (int k = 1; k < count; ++k) s.peak = V::larger(frame.sign * m[k], s.peak);
      for (int k = 0; k < count; ++k) {
        const Vec gap = frame.sign * m[k] - s.peak, weight = M::exp_of_negative(frame.heat * gap);
        s.total += weight, s.lean = V::fma(weight, gap, s.lean);
      }
    }
    return s;
  }

  // Calls done(vector, part, frame, summary) for each vector of the tile, unless the row is empty.
  template <class Done>
  static GCN_INLINE void summarise(const Groups& args, const Tile& tile, const Done& done) {
    Summary<M> earlier[kTile];
    for (int64_t k = tile.begin; k < tile.end; k += kChunk) {
      const auto count = static_cast<int>(lesser<int64_t>(tile.end - k, kChunk));
      for (int64_t c = tile.first, v = 0; c < tile.last; c += W, ++v) {
        const P part(c, tile.last);
        Frame<M> frame = {};
        if (wants_spread(args)) frame.origin = message_of<M>(args, input(args, part, tile.begin));
        if (args.temperature) frame.set_temperature(part.load(args.temperature, 0));
        Summary<M> summary = of_chunk(args, frame, part, k, count);
        if (k > tile.begin) summary.merge(args, frame, earlier[v]);
        if (k + count < tile.end) {
          earlier[v] = summary;
        } else {
          done(v, part, frame, summary);
        }
      }
    }
  }

  static GCN_INLINE void clear(const Tile& tile, void* out, int64_t offset) {
    for (int64_t c = tile.first; c < tile.last; c += W) P(c, tile.last).store(out, offset, Vec{});
  }

 public:
  // Flattened, a function keeps its own copy of the arguments in registers across its stores.
  __attribute__((flatten)) static void run(const SummariseArgs args, int64_t first, int64_t last) {
    for_tiles(args, first, last, [&](const Tile& tile) {
      const int64_t offset = tile.row * args.statistics * args.width + tile.shift;
      for (int place = 0; tile.begin == tile.end && place < args.statistics; ++place)
        clear(tile, args.out, offset + place * tile.step);
      summarise(args, tile, [&](int64_t, P part, const Frame<M>& frame, const Summary<M>& s) {
        s.results(args, frame, [&](int place, Vec value) {
          part.store(args.out, offset + place * tile.step, value);
        });
      });
    });
  }

  __attribute__((flatten)) static void run(const SummariseBackwardArgs args, int64_t first,
                                           int64_t last) {
    for_tiles(args, first, last, [&](const Tile& tile) {
      Slopes<M> slopes[kTile];
      summarise(args, tile, [&](int64_t v, P part, const Frame<M>& frame, const Summary<M>& s) {
        slopes[v] = Slopes<M>::of(args, frame, s, [&](int place) {
          return part.load(args.grad.data,
                           tile.row * args.grad.stride + tile.shift + place * tile.step);
        });
      });
      if (args.d_temperature) clear(tile, args.d_temperature, tile.row * args.width);
      for (int64_t begin = tile.begin; begin < tile.end; begin += kChunk) {
        for (int64_t c = tile.first, v = 0; c < tile.last; c += W, ++v) {
          const P part(c, tile.last);
          const Slopes<M> own = slopes[v];
          Vec sum = {};
          for (int64_t k = begin; k < lesser(begin + kChunk, tile.end); ++k) {
            const int64_t ahead = ahead_of(args.csr, k);
            if (ahead < tile.end) fetch(args, part, ahead);  // a long row may have left the cache
            part.fetch(args.d_edge, edge_of(args.csr, ahead) * args.width);
            part.store(args.d_edge, edge_of(args.csr, k) * args.width,
                       own.at(args, input(args, part, k), sum));
          }
          if (void* const total = args.d_temperature)
            part.store(total, tile.row * args.width, part.load(total, tile.row * args.width) + sum);
        }
      }
    });
  }

  static void run(const SoftmaxBackwardArgs args, int64_t row, int64_t last) {
    const Csr& csr = args.csr;
    for (; row < last; ++row) {
      const int64_t begin = csr.rowptr[row], end = csr.rowptr[row + 1], at = row * args.width;
      for (int64_t from = begin; from < end; from += kChunk) {
        for (int64_t c = 0; c < args.width; c += W) {
          const P part(c, args.width);
          Vec sum = {};
          for (int64_t k = from; k < lesser(from + kChunk, end); ++k) {
            const int64_t edge = edge_of(csr, k), later = edge_of(csr, ahead_of(csr, k));
            part.fetch(args.weights, later * args.width);
            part.fetch(args.grad.data, later * args.grad.stride);
            sum = V::fma(part.load(args.weights, edge * args.width),
                         part.load(args.grad.data, edge * args.grad.stride), sum);
          }
          part.store(args.sums, at, from == begin ? sum : sum + part.load(args.sums, at));
        }
      }
      for (int64_t k = begin; k < end; ++k) {
        const int64_t edge = edge_of(csr, k), later = edge_of(csr, ahead_of(csr, k));
        for (int64_t c = 0; c < args.width; c += W) {
          const P part(c, args.width);
          const Vec grad = part.load(args.grad.data, edge * args.grad.stride);
          part.fetch(args.out, later * args.width);
          part.store(
              args.out, edge * args.width,
              part.load(args.weights, edge * args.width) * (grad - part.load(args.sums, at)));
        }
      }
    }
  }

  // Between the chunks of a long row, the outputs hold what has been found so far.
  static void run(const WinnersArgs args, int64_t row, int64_t last) {
    const Csr& csr = args.csr;
    const auto sign = static_cast<S>(args.sign);
    for (const Ints none = Ints{} + csr.entries; row < last; ++row) {
      const int64_t begin = csr.rowptr[row], end = csr.rowptr[row + 1], at = row * args.width;
      for (int64_t from = begin; from == begin || from < end; from += kChunk) {
        const int64_t to = lesser(from + kChunk, end);
        for (int64_t c = 0; c < args.width; c += W) {
          const P part(c, args.width);
          Vec best = from == begin ? V::splat(args.floor) : part.load(args.best, at);
          Ints winner = from == begin ? none : bits_as<Ints>(part.load(args.winners, at));
          for (int64_t k = from; k < to; ++k) {
            const auto edge = static_cast<int32_t>(edge_of(csr, k));
            part.fetch(args.values.data, edge_of(csr, ahead_of(csr, k)) * args.values.stride);
            const Vec value = sign * part.load(args.values.data, edge * args.values.stride);
            winner = value > best ? Ints{} + edge : winner;
            best = V::larger(value, best);
          }
          if (to == end) best = winner == none ? Vec{} : sign * best;
          part.store(args.best, at, best), part.store(args.winners, at, bits_as<Vec>(winner));
        }
      }
    }
  }

  static void run(const AwardArgs args, int64_t row, int64_t last) {
    const Csr& csr = args.csr;
    for (; row < last; ++row) {
      for (int64_t k = csr.rowptr[row], end = csr.rowptr[row + 1]; k < end; ++k) {
        const auto edge = static_cast<int32_t>(edge_of(csr, k));
        const int64_t later = edge_of(csr, ahead_of(csr, k));
        for (int64_t c = 0; c < args.width; c += W) {
          const P part(c, args.width);
          const auto wins = bits_as<Ints>(part.load(args.winners, row * args.width)) == edge;
          part.fetch(args.out, later * args.width);
          part.store(args.out, edge * args.width,
                     wins ? part.load(args.values, row * args.width) : Vec{});
        }
      }
    }
  }
};

}  // namespace

template <class Args>
template <Isa kIsa>
void StatisticsKernel<Args>::run(const Args& args, int64_t first, int64_t last) {
  constexpr int kBytes = kTraits<kIsa>.bytes;
  // These only move data, and a vector that is mostly masked would reach into other cache lines.
  if constexpr (!__is_base_of(Groups, Args)) {
    if (args.dtype == Dtype::kFloat32 && args.width <= 8)
      return Kernel<float, 4>::run(args, first, last);
  }
  if (args.dtype == Dtype::kFloat32) return Kernel<float, kBytes / 4>::run(args, first, last);
  Kernel<double, kBytes / 8>::run(args, first, last);
}

#define GCN_INSTANCE(Args) \
  template void StatisticsKernel<Args>::run<Isa::GCN_ISA>(const Args&, int64_t, int64_t)
GCN_INSTANCE(SummariseArgs);
GCN_INSTANCE(SummariseBackwardArgs);
GCN_INSTANCE(SoftmaxBackwardArgs);
GCN_INSTANCE(WinnersArgs);
GCN_INSTANCE(AwardArgs);

}  // namespace gcn::cpu
