// Philox4x32-10 (Salmon et al., 2011): 128 random bits from a key and a counter, with no state.
#pragma once

#include "formats.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace gcn::cpu {
namespace {

// Each 32-bit word of the state is the low half of a 64-bit lane, whose high half is ignored. That
// is the form in which CPUs multiply, so a round needs no shuffle.
template <int kLanes>
struct Philox {
  using Words = Vector<uint64_t, kLanes>;
  Words c0, c1, c2, c3;

  GCN_INLINE void round(uint32_t key0, uint32_t key1) {
    const Words p0 = multiply(c0, 0xd2511f53), p1 = multiply(c2, 0xcd9e8d57);
    c0 = p1 >> 32 ^ c1 ^ uint64_t{key0}, c1 = p1;
    c2 = p0 >> 32 ^ c3 ^ uint64_t{key1}, c3 = p0;
  }

  GCN_INLINE Words first() const { return (c0 & 0xffffffff) | c1 << 32; }
  GCN_INLINE Words second() const { return (c2 & 0xffffffff) | c3 << 32; }

 private:
  static GCN_INLINE Words multiply(Words a, uint32_t factor) {
    const Words b = Words{} + uint64_t{factor};
#ifdef __AVX512F__
    if constexpr (kLanes == 8)
      return bits_as<Words>(_mm512_maskz_mul_epu32(0xff, bits_as<__m512i>(a), bits_as<__m512i>(b)));
#endif
#ifdef __AVX2__
    if constexpr (kLanes == 4)
      return bits_as<Words>(_mm256_mul_epu32(bits_as<__m256i>(a), bits_as<__m256i>(b)));
#endif
#ifdef __SSE2__
    if constexpr (kLanes == 2)
      return bits_as<Words>(_mm_mul_epu32(bits_as<__m128i>(a), bits_as<__m128i>(b)));
#endif
#ifdef GCN_NEON
    if constexpr (kLanes == 2)
      return bits_as<Words>(vmull_n_u32(vmovn_u64(bits_as<uint64x2_t>(a)), factor));
#endif
    return (a & 0xffffffff) * b;
  }
};

// Several states at once hide the latency of the multiplications.
template <int kLanes, int kCount>
GCN_INLINE void run_philox(Philox<kLanes> (&states)[kCount], uint64_t key) {
  auto key0 = static_cast<uint32_t>(key), key1 = static_cast<uint32_t>(key >> 32);
  GCN_UNROLL
  for (int round = 0; round < 10; ++round, key0 += 0x9e3779b9, key1 += 0xbb67ae85) {
    GCN_UNROLL
    for (int i = 0; i < kCount; ++i) states[i].round(key0, key1);
  }
}

}  // namespace
}  // namespace gcn::cpu
