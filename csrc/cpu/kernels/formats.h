// The formats in which features are stored, and their conversion to the type of sums.
#pragma once

#include "../../args.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif
#ifdef GCN_NEON
#include <arm_neon.h>
#endif

#define GCN_INLINE inline __attribute__((always_inline))
#define GCN_UNROLL _Pragma("GCC unroll 32")

namespace gcn::cpu {
namespace {

template <class T, int kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kLanes)));
};

template <class T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::Type;

template <class To, class From>
GCN_INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <int kLanes>
GCN_INLINE Vector<uint32_t, kLanes> load_words(const void* from) {
  Vector<uint16_t, kLanes> v;
  __builtin_memcpy(&v, from, sizeof v);
  using Words = Vector<uint32_t, kLanes>;
  // GCC would widen these in two halves.
#ifdef __AVX512F__
  if constexpr (kLanes == 16)
    return bits_as<Words>(_mm512_maskz_cvtepu16_epi32(0xffff, bits_as<__m256i>(v)));
#endif
#ifdef __AVX2__
  if constexpr (kLanes == 8) return bits_as<Words>(_mm256_cvtepu16_epi32(bits_as<__m128i>(v)));
  if constexpr (kLanes == 4) return bits_as<Words>(_mm_cvtepu16_epi32(_mm_loadu_si64(from)));
#endif
#ifdef GCN_NEON
  if constexpr (kLanes == 4) return bits_as<Words>(vmovl_u16(bits_as<uint16x4_t>(v)));
#endif
  return __builtin_convertvector(v, Words);
}

template <int kLanes>
GCN_INLINE void store_words(void* to, Vector<uint32_t, kLanes> words) {
  const auto v = __builtin_convertvector(words, Vector<uint16_t, kLanes>);
  __builtin_memcpy(to, &v, sizeof v);
}

// Both formats round to the nearest, and ties to even.
struct BFloat16 {
  uint16_t bits;

  template <int kLanes>
  static GCN_INLINE Vector<float, kLanes> widen(const BFloat16* from) {
    return bits_as<Vector<float, kLanes>>(load_words<kLanes>(from) << 16);
  }

  // In the upper half of each word.
  template <int kLanes>
  static GCN_INLINE Vector<uint32_t, kLanes> rounded(Vector<float, kLanes> v) {
    using Words = Vector<uint32_t, kLanes>;
    const auto word = bits_as<Words>(v);
    return v == v ? word + 0x7fff + (word >> 16 & 1) : Words{} + 0x7fc00000;
  }

  template <int kLanes>
  static GCN_INLINE void round(BFloat16* to, Vector<float, kLanes> v) {
    store_words<kLanes>(to, rounded<kLanes>(v) >> 16);
  }
};

struct Float16 {
  uint16_t bits;

  template <int kLanes>
  static GCN_INLINE Vector<float, kLanes> widen(const Float16* from) {
    using Floats = Vector<float, kLanes>;
#ifdef __AVX512F__
    if constexpr (kLanes == 16)
      return _mm512_maskz_cvtph_ps(0xffff,
                                   _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#endif
#ifdef __F16C__
    if constexpr (kLanes <= 8) {
      __m128i halves = {};
      __builtin_memcpy(&halves, from, 2 * kLanes);
      const __m256 all = _mm256_cvtph_ps(halves);
      Floats v;
      __builtin_memcpy(&v, &all, sizeof v);
      return v;
    }
#endif
#ifdef GCN_NEON
    if constexpr (kLanes <= 4) {
      float16x4_t halves = {};
      __builtin_memcpy(&halves, from, 2 * kLanes);
      const float32x4_t all = vcvt_f32_f16(halves);
      Floats v;
      __builtin_memcpy(&v, &all, sizeof v);
      return v;
    }
#endif
    using Words = Vector<uint32_t, kLanes>;
    const Words half = load_words<kLanes>(from), size = half & 0x7fff;
    // Only the exponent's bias differs, except at its two ends.
    const Words usual =
        (size << 13) + (size >= 0x7c00 ? Words{} + 0x70000000 : Words{} + 0x38000000);
    const Words tiny = bits_as<Words>(bits_as<Floats>(size | 0x3f000000) - 0.5f);
    return bits_as<Floats>((size < 0x400 ? tiny : usual) | (half & 0x8000) << 16);
  }

  template <int kLanes>
  static GCN_INLINE void round(Float16* to, Vector<float, kLanes> v) {
#ifdef __AVX512F__
    if constexpr (kLanes == 16) {
      const __m256i halves = _mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT);
      return _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), halves);
    }
#endif
#ifdef __F16C__
    if constexpr (kLanes <= 8) {
      __m256 all = {};
      __builtin_memcpy(&all, &v, sizeof v);
      const __m128i halves = _mm256_cvtps_ph(all, _MM_FROUND_TO_NEAREST_INT);
      __builtin_memcpy(static_cast<void*>(to), &halves, 2 * kLanes);
      return;
    }
#endif
#ifdef GCN_NEON
    if constexpr (kLanes <= 4) {
      float32x4_t all = {};
      __builtin_memcpy(&all, &v, sizeof v);
      const float16x4_t halves = vcvt_f16_f32(all);
      __builtin_memcpy(static_cast<void*>(to), &halves, 2 * kLanes);
      return;
    }
#endif
    using Words = Vector<uint32_t, kLanes>;
    const Words word = bits_as<Words>(v), size = word & 0x7fffffff;
    const Words usual = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    // Beside 0.5, a float has just the precision of a subnormal half.
    const Words tiny = bits_as<Words>(bits_as<Vector<float, kLanes>>(size) + 0.5f) - 0x3f000000;
    const Words beyond = size > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
    const Words half = size >= 0x47800000 ? beyond : size < 0x38800000 ? tiny : usual;
    store_words<kLanes>(to, half | (word >> 16 & 0x8000));
  }
};

template <class Stored>
struct SumOf {
  using Type = float;
};

template <>
struct SumOf<double> {
  using Type = double;
};

template <class Stored>
using SumType = typename SumOf<Stored>::Type;

template <class T>
T pointee(T*);

template <class Pointer>
using Pointee = decltype(pointee(Pointer{}));

// Calls body with a null pointer to the format that `dtype` names.
template <class Body>
GCN_INLINE void with_format(Dtype dtype, const Body& body) {
  switch (dtype) {
    case Dtype::kFloat32:
      return body(static_cast<float*>(nullptr));
    case Dtype::kFloat64:
      return body(static_cast<double*>(nullptr));
    case Dtype::kFloat16:
      return body(static_cast<Float16*>(nullptr));
    case Dtype::kBFloat16:
      return body(static_cast<BFloat16*>(nullptr));
  }
}

}  // namespace
}  // namespace gcn::cpu
