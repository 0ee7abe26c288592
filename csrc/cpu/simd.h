// Vectors of any power-of-two length over the compiler's vector extension. The flags of the file
// that includes this one decide which instructions they become.
//
// Kernel headers keep everything in an unnamed namespace and use no standard-library templates:
// the linker could otherwise pick an AVX-512 copy of a shared function for every caller.
#pragma once

#include "formats.h"

namespace gcn::cpu {
namespace {

template <class T>
constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class T, int kLanes>
struct Simd {
  using Vec = Vector<T, kLanes>;

  static GCN_INLINE Vec load(const T* from) {
    Vec v;
    __builtin_memcpy(&v, from, sizeof v);
    return v;
  }

  static GCN_INLINE void store(T* to, Vec v) { __builtin_memcpy(to, &v, sizeof v); }

  // 16-bit formats are widened as they are read, and rounded as they are written.
  template <class Format>
  static GCN_INLINE Vec load(const Format* from) {
    return Format::template widen<kLanes>(from);
  }

  template <class Format>
  static GCN_INLINE void store(Format* to, Vec v) {
    Format::template round<kLanes>(to, v);
  }

  // Subtracting zero is exact, so this compiles to a bare broadcast.
  static GCN_INLINE Vec splat(T value) { return value - Vec{}; }

  // NaN fails the comparison and so passes through.
  static GCN_INLINE Vec relu(Vec v) { return v < Vec{} ? Vec{} : v; }

  static GCN_INLINE T sum(Vec v) {
    using Half = Simd<T, kLanes / 2>;
    T lanes[kLanes];
    store(lanes, v);
    return Half::sum(Half::load(lanes) + Half::load(lanes + kLanes / 2));
  }

  // a * b + c. The build turns contraction off, so whether this rounds once or twice depends on
  // the vector's type alone and never on the code around it.
  static GCN_INLINE Vec fma(Vec a, Vec b, Vec c) {
    [[maybe_unused]] constexpr bool kSingle = sizeof(T) == 4;
#ifdef __AVX512F__
    if constexpr (sizeof(Vec) == 64 && kSingle) return _mm512_fmadd_ps(a, b, c);
    if constexpr (sizeof(Vec) == 64 && !kSingle) return _mm512_fmadd_pd(a, b, c);
#endif
#ifdef __FMA__
    if constexpr (sizeof(Vec) == 32 && kSingle) return _mm256_fmadd_ps(a, b, c);
    if constexpr (sizeof(Vec) == 32 && !kSingle) return _mm256_fmadd_pd(a, b, c);
    if constexpr (sizeof(Vec) == 16 && kSingle) return _mm_fmadd_ps(a, b, c);
    if constexpr (sizeof(Vec) == 16 && !kSingle) return _mm_fmadd_pd(a, b, c);
#endif
    return a * b + c;
  }
};

// A vector of one would be kept in an integer register.
template <class T>
struct Simd<T, 1> {
  using Vec = T;
  static GCN_INLINE T load(const T* from) { return *from; }
  static GCN_INLINE void store(T* to, T v) { *to = v; }
  template <class Format>
  static GCN_INLINE T load(const Format* from) {
    return Format::template widen<1>(from)[0];
  }
  template <class Format>
  static GCN_INLINE void store(Format* to, T v) {
    Format::template round<1>(to, Vector<T, 1>{v});
  }
  static GCN_INLINE T splat(T value) { return value; }
  static GCN_INLINE T relu(T v) { return v < 0 ? 0 : v; }
  static GCN_INLINE T sum(T v) { return v; }
  static GCN_INLINE T fma(T a, T b, T c) { return a * b + c; }
};

}  // namespace
}  // namespace gcn::cpu
