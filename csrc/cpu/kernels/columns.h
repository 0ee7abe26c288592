// Ways to hold `span` adjacent columns of a row in kVecs vectors, without touching any others.
#pragma once

#include "simd.h"

namespace gcn::cpu {
namespace {

// Where the vectors do not divide the span, the last one overlaps the one before it.
template <class Type, int kLanes, int kCount>
class Overlapped {
  int64_t last_;

  GCN_INLINE int64_t offset(int v) const { return v > 0 && v == kVecs - 1 ? last_ : v * kLanes; }

 public:
  using Stored = Type;
  using S = Simd<SumType<Type>, kLanes>;
  static constexpr int kVecs = kCount;

  explicit Overlapped(int64_t span) : last_(span - kLanes) {}
  template <class T>
  GCN_INLINE auto load(const T* row, int v) const {
    return S::load(row + offset(v));
  }
  GCN_INLINE void store(Stored* row, int v, typename S::Vec value) const {
    S::store(row + offset(v), value);
  }
};

#ifdef __AVX2__
// Five to seven floats in one masked load. Masked stores are very slow on older AMD cores, so the
// store is two that overlap.
class Masked {
  __m256i mask_, tail_;
  int64_t last_;

 public:
  using Stored = float;
  using S = Simd<float, 8>;
  static constexpr int kVecs = 1;

  explicit Masked(int64_t span) : last_(span - 4) {
    const __m256i lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    mask_ = _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(span)), lane);
    tail_ = _mm256_add_epi32(lane, _mm256_set1_epi32(static_cast<int>(last_)));
  }
  GCN_INLINE S::Vec load(const float* row, int) const { return _mm256_maskload_ps(row, mask_); }
  GCN_INLINE void store(float* row, int, S::Vec value) const {
    _mm_storeu_ps(row, _mm256_castps256_ps128(value));
    _mm_storeu_ps(row + last_, _mm256_castps256_ps128(_mm256_permutevar8x32_ps(value, tail_)));
  }
};
#endif

// Calls body(column, span) for near-equal blocks of at most kMaxVecs vectors. If `width` is at
// least a vector and kMaxVecs at least 3, so is every block.
template <int kLanes, int kMaxVecs, class Body>
GCN_INLINE void for_column_blocks(int64_t width, const Body& body) {
  const int64_t vectors = ceil_div(width, kLanes), blocks = ceil_div(vectors, kMaxVecs);
  for (int64_t b = 0, from = 0; b < blocks; ++b) {
    const int64_t to = b + 1 == blocks ? width : vectors * (b + 1) / blocks * kLanes;
    body(from, to - from);
    from = to;
  }
}

}  // namespace
}  // namespace gcn::cpu
