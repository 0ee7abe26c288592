// Dot products and weighted sums over a batch of edges, for each head.
//
// A head's channels are covered by vectors of the most lanes that they fill, the last of which may
// overlap the one before. Each such vector is a slot, with its own running sum. Numbers for each
// edge and head are held as [edges, heads].
//
// Callers describe their arithmetic in two stages: at(k) finds the rows of edge k, and returns the
// function that works on one vector of them. Both are copied, so that no store can alias them.
#pragma once

#include "batches.h"

namespace gcn::cpu {
namespace {

// Calls body(v, k, k * heads + head, head) for each of `count` edges and each vector of heads.
template <class S, int W, class Body>
GCN_INLINE void for_numbers(int count, int64_t heads, const Body& body) {
  for_lanes<S, W>(heads, [=](auto v, int64_t h) {
    for (int64_t k = 0; k < count; ++k) body(v, k, k * heads + h, h);
  });
}

// Places that follow from this one then cost no registers: the compiler would otherwise work each
// out before the loop, and spill them.
GCN_INLINE int64_t hidden(int64_t place) {
  asm volatile("" : "+r"(place));
  return place;
}

template <class S, int W>
class Heads {
  struct Slot {
    int64_t column, head;
  };

  // Slots that are kept in registers together. Those that lie side by side need only the first's
  // place, which leaves registers for more of them.
  template <int kCount>
  struct Listed {
    static constexpr int kSlots = kCount;
    static constexpr int kForEachLine = 1;
    Slot slots[kCount];
    GCN_INLINE Listed here() const { return *this; }
    GCN_INLINE Slot operator[](int s) const { return slots[s]; }
  };

  template <int kLanes, int kForEachHead>
  struct Adjacent {
    static constexpr int kSlots = 8;
    static constexpr int kForEachLine = kLine / (kLanes * sizeof(S));
    Slot first;
    GCN_INLINE Adjacent here() const { return {{hidden(first.column), hidden(first.head)}}; }
    GCN_INLINE Slot operator[](int s) const {
      return {first.column + s * kLanes, first.head + s / kForEachHead};
    }
  };

  int lanes_ = W;
  int64_t each_, slots_;  // the slots of a head, and of all

  template <int kLanes = W, class Body>
  GCN_INLINE void with_lanes(const Body& body) const {
    if (kLanes == 1 || lanes_ == kLanes) return body(Simd<S, kLanes>{});
    if constexpr (kLanes > 1) with_lanes<(kLanes > 4 ? kLanes / 2 : 1)>(body);
  }

  // The slot after this one, or the last again.
  GCN_INLINE Slot after(Slot slot) const {
    const int64_t end = (slot.head + 1) * channels;
    if (slot.column + lanes_ < end) return {lesser(slot.column + lanes_, end - lanes_), slot.head};
    return end < width ? Slot{end, slot.head + 1} : slot;
  }

  template <int kSums, class V, class Slots, class StepAt, class FinishAt>
  static __attribute__((noinline)) void fold_slots(const Batch& batch, const Slots given,
                                                   const Operand<S> far, S start,
                                                   const StepAt step_at, const FinishAt finish_at) {
    for (int r = 0, runs = batch.runs; r < runs; ++r) {
      typename V::Vec sums[Slots::kSlots][kSums] = {};
      GCN_UNROLL
      for (int s = 0; s < Slots::kSlots; ++s) sums[s][0] = V::splat(start);
      for (int64_t k = batch.list[r].begin, end = batch.list[r].end; k < end; ++k) {
        const Slots slots = given.here();
        const auto step = step_at(k);
        if (far.data) {
          GCN_UNROLL
          for (int s = 0; s < Slots::kSlots; s += Slots::kForEachLine)
            far.fetch(k, slots[s].column);
        }
        GCN_UNROLL
        for (int s = 0; s < Slots::kSlots; ++s) step(V{}, slots[s].head, slots[s].column, sums[s]);
      }
      const Slots slots = given.here();
      const auto finish = finish_at(r);
      GCN_UNROLL
      for (int s = 0; s < Slots::kSlots; ++s) finish(V{}, slots[s].head, slots[s].column, sums[s]);
    }
  }

  // The dot products of kHeads heads from `first`, for every edge. With kOneVector, that is a head.
  template <int kHeads, bool kOneVector, class V, class TermAt>
  __attribute__((noinline)) void dot_heads(int count, int64_t first, const Operand<S> far, S* out,
                                           const TermAt term_at) const {
    using Vec = typename V::Vec;
    constexpr int kLanes = V::kSize;
    const int64_t size = kOneVector ? kLanes : channels, whole = size / kLanes * kLanes;
    const int64_t stride = heads;
    S place[kLanes];
    for (int i = 0; i < kLanes; ++i) place[i] = static_cast<S>(i + size - kLanes - whole);
    const auto is_new = V::load(place) >= 0;  // in a last vector that overlaps
    out += first;
    for (int64_t k = 0; k < count; ++k, out += stride) {
      const auto term = term_at(k);
      const int64_t start = hidden(first) * size;
      Vec sums[kHeads] = {};
      for (int64_t c = 0; c < whole; c += kLanes) {
        constexpr int kForEachLine = kOneVector ? kLine / sizeof(Vec) : 1;
        GCN_UNROLL
        for (int h = 0; h < kHeads; h += kForEachLine) far.fetch(k, start + c + h * size);
        GCN_UNROLL
        for (int h = 0; h < kHeads; ++h) sums[h] = term(V{}, start + c + h * size, sums[h]);
      }
      if (whole < size) {
        GCN_UNROLL
        for (int h = 0; h < kHeads; ++h)
          sums[h] = is_new ? term(V{}, start + (h + 1) * size - kLanes, sums[h]) : sums[h];
      }
      store_sums<S, kLanes>(out, sums);
    }
  }

 public:
  const int64_t heads, width, channels;

  Heads(int64_t count, int64_t columns) : heads(count), width(columns), channels(columns / count) {
    while (lanes_ > 1 && lanes_ > channels) lanes_ = lanes_ > 4 ? lanes_ / 2 : 1;
    each_ = ceil_div(channels, lanes_), slots_ = heads * each_;
  }

  // out[k, head] = the sum over the head's channels, to which term(v, column, sum) adds. The rows
  // of `far` are prefetched.
  template <class TermAt>
  void dots(int count, Operand<S> far, S* out, const TermAt& term_at) const {
    with_lanes([&](auto v) {
      using V = decltype(v);
      int64_t h = 0;
      if constexpr (v.kSize >= 4) {
        for (; channels == v.kSize && h + 8 <= heads; h += 8)
          dot_heads<8, true, V>(count, h, far, out, term_at);
        for (; h + 4 <= heads; h += 4) dot_heads<4, false, V>(count, h, far, out, term_at);
      }
      for (; h < heads; ++h) dot_heads<1, false, V>(count, h, far, out, term_at);
    });
  }

  // `meanwhile(k)` may prefetch what a later step needs, since this one leaves the memory some
  // time.
  template <class Meanwhile>
  void dots(int count, Operand<S> far, Operand<S> near, S* out, const Meanwhile& meanwhile) const {
    dots(count, far, out, [=](int64_t k) {
      meanwhile(k);
      return [a = far[k], b = near[k]](auto v, int64_t c, auto sum) {
        return v.fma(v.load(a + c), v.load(b + c), sum);
      };
    });
  }

  void dots(int count, Operand<S> far, Operand<S> near, S* out) const {
    dots(count, far, near, out, [](int64_t) {});
  }

  // For each run and slot, calls step(v, head, column, sums) for each edge, and then finish with
  // the same arguments. The first of the kSums vectors begins at `start`, and the others at 0.
  // Columns may be visited twice, so neither function may add to what it has stored. If there are
  // `far` rows, they are prefetched.
  template <int kSums, class StepAt, class FinishAt>
  void fold(const Batch& batch, Operand<S> far, const StepAt& step_at, const FinishAt& finish_at,
            S start = 0) const {
    with_lanes([&](auto v) {
      using V = decltype(v);
      const auto run = [&](auto slots) {
        fold_slots<kSums, V>(batch, slots, far, start, step_at, finish_at);
      };
      Slot slot = {0, 0};
      for (int64_t left = slots_; left > 0;) {
        if constexpr (kSums == 1 && sizeof(S) == 4 && v.kSize >= 8) {
          const bool in_one_head = slot.column + 8 * v.kSize <= (slot.head + 1) * channels;
          if (in_one_head || (channels == v.kSize && left >= 8)) {
            in_one_head ? run(Adjacent<v.kSize, 8>{slot}) : run(Adjacent<v.kSize, 1>{slot});
            for (int s = 0; s < 8; ++s, --left) slot = after(slot);
            continue;
          }
        }
        const Slot second = after(slot), third = after(second), fourth = after(third);
        left > 2 ? run(Listed<4>{{slot, second, third, fourth}}) : run(Listed<2>{{slot, second}});
        slot = after(fourth), left -= 4;
      }
    });
  }

  // Gives each run the sum of weights[k, head] * rows[k], times factors[run, head] if there are
  // any.
  void add_weighted(const Batch& batch, const S* weights, Operand<S> rows, bool are_far,
                    const Writer<S, W>& to, const S* factors = nullptr) const {
    const int64_t stride = heads;
    fold<1>(
        batch, are_far ? rows : Operand<S>{},
        [=](int64_t k) {
          return [row = rows[k], weight = weights + k * stride](auto v, int64_t h, int64_t c,
                                                                auto* sum) {
            *sum = v.fma(v.splat(weight[h]), v.load(row + c), *sum);
          };
        },
        [=, &batch](int r) {
          const S* factor = factors ? factors + r * stride : nullptr;
          return [=, out = to.place(batch, r)](auto v, int64_t h, int64_t c, auto* sum) {
            v.store(out + c, factor ? *sum * factor[h] : *sum);
          };
        });
  }

  // Calls body(v, head, column) once for every column.
  template <class Body>
  GCN_INLINE void for_columns(const Body& body) const {
    for (int64_t h = 0; h < heads; ++h)
      for_lanes<S, W>((h + 1) * channels, [&](auto v, int64_t c) { body(v, h, c); }, h * channels);
  }
};

}  // namespace
}  // namespace gcn::cpu
