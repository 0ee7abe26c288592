// Dot products and weighted sums over a chunk of edges, for each head.
//
// A head's channels are covered by vectors of the most lanes that they fill, the last of which may
// overlap the one before. Each such vector is a slot, with its own running sum. Numbers for each
// edge and head are held as [edges, padded], so that whole vectors of them repeat one pattern.
#pragma once

#include "chunks.h"

namespace gcn::cpu {
namespace {

// A power of two up to W, or a multiple of W.
constexpr int padded_heads(int heads, int lanes) {
  int padded = 1;
  while (padded < heads && padded < lanes) padded *= 2;
  return static_cast<int>(ceil_div(heads, padded) * padded);
}

template <class S, int W>
class Heads {
  struct Slot {
    int64_t offset, head;
  };

  int lanes_ = W;
  int64_t slots_;
  Slot* table_;
  S* partial_;

  template <int kLanes = W, class Body>
  GCN_INLINE void with_lanes(const Body& body) const {
    if (kLanes == 1 || lanes_ == kLanes) return body(Simd<S, kLanes>{});
    if constexpr (kLanes > 1) with_lanes<(kLanes > 4 ? kLanes / 2 : 1)>(body);
  }

  template <int kSlots, int kSums, bool kCarry, class V, class Step>
  GCN_INLINE void run_slots(V v, int64_t first, int count, S* sums, const Step& step) const {
    const auto place = [&](int s, int j) { return sums + (j * slots_ + first + s) * v.kSize; };
    typename V::Vec sum[kSlots][kSums] = {};
    Slot slot[kSlots];
    GCN_UNROLL
    for (int s = 0; s < kSlots; ++s) {
      slot[s] = table_[first + s];
      GCN_UNROLL
      for (int j = 0; j < kSums * kCarry; ++j) sum[s][j] = v.load(place(s, j));
    }
    for (int64_t k = 0; k < count; ++k) {
      GCN_UNROLL
      for (int s = 0; s < kSlots; ++s)
        step(v, k, k * padded + slot[s].head, slot[s].offset, sum[s]);
    }
    GCN_UNROLL
    for (int s = 0; s < kSlots; ++s) {
      GCN_UNROLL
      for (int j = 0; j < kSums; ++j)
        v.store(place(s, j), kCarry ? sum[s][j] : sum[s][j] + v.load(place(s, j)));
    }
  }

  // The sums of W runs of kLanes numbers. Adding neighbours halves the lanes of each run.
  template <int kLanes>
  static GCN_INLINE Vector<S, W> run_sums(const S* from) {
    if constexpr (kLanes == 1) {
      return Simd<S, W>::load(from);
    } else {
      const auto a = run_sums<kLanes / 2>(from), b = run_sums<kLanes / 2>(from + kLanes / 2 * W);
      return shuffle(a, b, [](int j) { return 2 * j; }) +
             shuffle(a, b, [](int j) { return 2 * j + 1; });
    }
  }

 public:
  const int heads, padded, chunk;
  const int64_t width, channels;

  Heads(int count, int64_t columns, Space& space)
      : heads(count),
        padded(padded_heads(count, W)),
        chunk(chunk_for(columns)),
        width(columns),
        channels(columns / count) {
    while (lanes_ > 1 && lanes_ > channels) lanes_ = lanes_ > 4 ? lanes_ / 2 : 1;
    const int64_t each = ceil_div(channels, lanes_);
    table_ = space.take<Slot>(slots_ = heads * each);
    for (int64_t s = 0; s < slots_; ++s) {
      table_[s] = {s / each * channels + lesser(s % each * lanes_, channels - lanes_), s / each};
    }
    partial_ = space.zeros<S>(int64_t{chunk} * padded * lanes_ + W * lanes_);
  }

  S* numbers(Space& space) const { return space.zeros<S>(int64_t{chunk} * padded + W); }
  int64_t sum_size() const { return slots_ * lanes_; }

  // out[k, head] = the sum over the head's channels, to which term(v, k, column, sum) adds.
  template <class Term>
  __attribute__((noinline)) void dots(int count, S* out, const Term& given) const {
    const Term term = given;  // a copy, which no store can alias
    using V = Simd<S, W>;
    with_lanes([&](auto v) {
      using Vec = typename decltype(v)::Vec;
      constexpr int kLanes = v.kSize;
      const int64_t size = channels, whole = size / kLanes * kLanes, end = width;
      S place[kLanes];
      for (int i = 0; i < kLanes; ++i) place[i] = static_cast<S>(i + size - kLanes - whole);
      const auto is_new = v.load(place) >= 0;  // in a last vector that overlaps
      S* const partial = kLanes == 1 ? out : partial_;
      for (int64_t k = 0; k < count; ++k) {
        S* to = partial + k * padded * kLanes;
        if (size == kLanes) {
          // Whole vectors where they fit, since that is how they are read back.
          int64_t c = 0;
          for (; c + W <= end; c += W) V::store(to + c, term(V{}, k, c, typename V::Vec{}));
          for (; c < end; c += kLanes) v.store(to + c, term(v, k, c, Vec{}));
          continue;
        }
        for (int64_t first = 0; first < end; first += size, to += kLanes) {
          Vec sum = {};
          for (int64_t c = first; c < first + whole; c += kLanes) sum = term(v, k, c, sum);
          if (whole < size) sum = is_new ? term(v, k, first + size - kLanes, sum) : sum;
          v.store(to, sum);
        }
      }
      for (int64_t i = 0, all = int64_t{count} * padded; kLanes > 1 && i < all; i += W) {
        V::store(out + i, run_sums<kLanes>(partial + i * kLanes));
      }
    });
  }

  void dots(int count, const S* const* a, const S* const* b, S* out) const {
    dots(count, out, [=](auto v, int64_t k, int64_t c, auto sum) {
      return v.fma(v.load(a[k] + c), v.load(b[k] + c), sum);
    });
  }

  // Calls step(v, k, k * padded + head, column, vectors) for each edge and slot. The kSums vectors
  // start at 0 and are added to `sums`, which keeps a hub's rounding error small; or with kCarry,
  // they start at `sums` and replace them.
  template <int kSums, bool kCarry = false, class Step>
  __attribute__((noinline)) void fold(int count, S* sums, const Step& given) const {
    const Step step = given;
    with_lanes([&](auto v) {
      int64_t s = 0;
      for (; s + 4 <= slots_; s += 4) run_slots<4, kSums, kCarry>(v, s, count, sums, step);
      for (; s < slots_; ++s) run_slots<1, kSums, kCarry>(v, s, count, sums, step);
    });
  }

  void add_weighted(int count, const S* weights, const S* const* rows, S* sums) const {
    fold<1>(count, sums, [=](auto v, int64_t k, int64_t number, int64_t c, auto* sum) {
      *sum = v.fma(v.splat(weights[number]), v.load(rows[k] + c), *sum);
    });
  }

  void fill(S* sums, S value) const {
    for_lanes<S, W>(sum_size(), [=](auto v, int64_t i) { v.store(sums + i, v.splat(value)); });
  }

  void scale(S* sums, const S* by_head) const {
    with_lanes([&](auto v) {
      for (int64_t s = 0; s < slots_; ++s) {
        v.store(sums + s * v.kSize, v.load(sums + s * v.kSize) * by_head[table_[s].head]);
      }
    });
  }

  // The sums as a row of features, in place.
  S* as_row(S* sums) const {
    // A slot only moves towards the start, so none is overwritten before it is read.
    for (int64_t s = 0; sum_size() != width && s < slots_; ++s) {
      __builtin_memmove(sums + table_[s].offset, sums + s * lanes_, lanes_ * sizeof(S));
    }
    return sums;
  }
};

}  // namespace
}  // namespace gcn::cpu
