// The dropout kernel, compiled once for each instruction set.
//
// Each element has 16 random bits, which depend on the key and its position alone. Block b takes
// the Philox counters from 32 b: first the low 64 bits of each one's result, and then the high.
#pragma once

#include "../jobs.h"
#include "philox.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

template <int kLanes>
GCN_INLINE void draw_block(uint64_t key, int64_t block, uint16_t* draws) {
  constexpr int kCounters = kDropoutBlock / 8, kChains = kLanes == 8 ? 4 : 2;
  using Words = Vector<uint64_t, kLanes>;
  Words lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  for (int first = 0; first < kCounters; first += kChains * kLanes) {
    Philox<kLanes> states[kChains];
    GCN_UNROLL
    for (int c = 0; c < kChains; ++c) {
      const Words counter = lane + static_cast<uint64_t>(block * kCounters + first + c * kLanes);
      states[c] = {counter, counter >> 32, Words{}, Words{}};
    }
    run_philox(states, key);
    GCN_UNROLL
    for (int c = 0; c < kChains; ++c) {
      const Words low = states[c].first(), high = states[c].second();
      __builtin_memcpy(draws + 4 * (first + c * kLanes), &low, sizeof low);
      __builtin_memcpy(draws + 4 * (kCounters + first + c * kLanes), &high, sizeof high);
    }
  }
}

// Multiplying by 0, as torch does, leaves a NaN to be seen.
template <class T, int kLanes>
GCN_INLINE void drop(const T* x, const uint16_t* draws, int32_t threshold, SumType<T> scale,
                     T* out) {
  using S = Simd<SumType<T>, kLanes>;
  if constexpr (kLanes == 1) {
    S::store(out, S::load(x) * (*draws < threshold ? 0 : scale));
  } else {
    using Mask = decltype(typename S::Vec{} < 0);
    const auto dropped = bits_as<Vector<int32_t, kLanes>>(load_words<kLanes>(draws)) < threshold;
    const Mask wide = __builtin_convertvector(dropped, Mask);
    S::store(out, S::load(x) * (wide < 0 ? typename S::Vec{} : S::splat(scale)));
  }
}

template <class S>
S dropout_scale(double p) {
  return static_cast<S>(p < 1 ? 1 / (1 - p) : 0);
}

// For `count` elements from the one at `first`. Without `x`, `out` gets bools as in DropoutArgs.
template <class T, int kBytes>
void drop_elements(double p, uint64_t key, int64_t first, int64_t count, const T* x, void* out) {
  constexpr int kLanes = kBytes / sizeof(SumType<T>);
  const auto scale = dropout_scale<SumType<T>>(p);
  const auto rate = static_cast<uint64_t>(p * 0x1p48);
  for (int64_t done = 0, size; done < count; done += size) {
    const int64_t block = (first + done) / kDropoutBlock,
                  skipped = (first + done) & (kDropoutBlock - 1);
    size = lesser(kDropoutBlock - skipped, count - done);
    alignas(64) uint16_t all[kDropoutBlock];
    draw_block<kBytes / 8>(key, block, all);
    const uint16_t* draws = all + skipped;
    // Blocks take turns to round the rate up or down to 16 bits, so that on average it is exact.
    const auto turn = static_cast<uint32_t>((key >> 16) + block * uint64_t{0x9e3779b9});
    const auto threshold = static_cast<int32_t>((rate + turn) >> 32);
    if (!x) {
      bool* keep = static_cast<bool*>(out) + done;
      for (int64_t k = 0; k < size; ++k) keep[k] = draws[k] >= threshold;
      continue;
    }
    const T* from = x + done;
    T* to = static_cast<T*>(out) + done;
    int64_t k = 0;
    for (; k + kLanes <= size; k += kLanes)
      drop<T, kLanes>(from + k, draws + k, threshold, scale, to + k);
    for (; k < size; ++k) drop<T, 1>(from + k, draws + k, threshold, scale, to + k);
  }
}

template <int kBytes>
void dropout_blocks(const DropoutArgs& args, int64_t first, int64_t last) {
  with_format(args.dtype, [&](auto* format) {
    using T = Pointee<decltype(format)>;
    const int64_t from = first * kDropoutBlock, end = lesser(last * kDropoutBlock, args.count);
    const T* x = args.x ? static_cast<const T*>(args.x) + from : nullptr;
    char* out = static_cast<char*>(args.out) + from * (x ? sizeof(T) : 1);
    drop_elements<T, kBytes>(args.p, args.key, from, end - from, x, out);
  });
}

}  // namespace
}  // namespace gcn::cpu
