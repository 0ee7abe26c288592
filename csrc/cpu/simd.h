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

constexpr int kLine = 64;

// The address may lie past its buffer, which a prefetch allows and pointer arithmetic does not.
template <int kLines, bool kWrite = false, int kLocality = 3>
GCN_INLINE void prefetch(const void* base, int64_t bytes) {
  GCN_UNROLL
  for (int line = 0; line < kLines; ++line) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(base) + bytes + line * kLine;
    __builtin_prefetch(reinterpret_cast<const void*>(address), kWrite, kLocality);
  }
}

template <class T, int kLanes>
struct Simd {
  using Vec = Vector<T, kLanes>;
  static constexpr int kSize = kLanes;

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
#ifdef GCN_NEON
    if constexpr (sizeof(Vec) == 16 && kSingle) return vfmaq_f32(c, a, b);
    if constexpr (sizeof(Vec) == 16 && !kSingle) return vfmaq_f64(c, a, b);
    if constexpr (sizeof(Vec) == 8 && kSingle) return vfma_f32(c, a, b);
#endif
    return a * b + c;
  }
};

// A vector of one would be kept in an integer register.
template <class T>
struct Simd<T, 1> {
  using Vec = T;
  static constexpr int kSize = 1;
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

// Calls body(Simd<T, n>{}, offset) to cover [0, count), on ever shorter vectors.
template <class T, int kLanes, class Body>
GCN_INLINE void for_lanes(int64_t count, const Body& body, int64_t offset = 0) {
  for (; offset + kLanes <= count; offset += kLanes) body(Simd<T, kLanes>{}, offset);
  if constexpr (kLanes > 1) {
    if (offset < count) for_lanes<T, (kLanes > 4 ? kLanes / 2 : 1)>(count, body, offset);
  }
}

// Lane i of the result is lane place(i) of a, followed by b.
template <class Vec, class Place>
GCN_INLINE Vec shuffle(Vec a, Vec b, const Place& place) {
  constexpr int kLanes = sizeof(Vec) / sizeof(a[0]);
#ifdef __clang__
  Vec out;
  GCN_UNROLL
  for (int i = 0; i < kLanes; ++i) out[i] = place(i) < kLanes ? a[place(i)] : b[place(i) - kLanes];
  return out;
#else
  decltype(a < b) places = {};
  GCN_UNROLL
  for (int i = 0; i < kLanes; ++i) places[i] = place(i);
  return __builtin_shuffle(a, b, places);
#endif
}

// exp(x) for x <= 0, to about an ulp. NaN passes through, and results near the subnormals, which
// are slow to compute with, become 0.
template <class T, int kLanes>
GCN_INLINE Vector<T, kLanes> exp_of_negative(Vector<T, kLanes> x) {
  using S = Simd<T, kLanes>;
  using Ints = decltype(x < x);
  constexpr bool kSingle = sizeof(T) == 4;
  // Adding this leaves x / ln 2, rounded and with the exponent's bias, in the lowest bits.
  constexpr T kRound = kSingle ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
  const auto shifted = S::fma(x, S::splat(1.4426950408889634), S::splat(kRound));
  const auto n = shifted - kRound;
  // ln 2 in two parts, the first of which has few enough bits for an exact product.
  constexpr T kHigh = kSingle ? 0.693359375 : 6.93147180369123816490e-01;
  constexpr T kLow = kSingle ? -2.12194440e-4 : 1.90821492927058770002e-10;
  const auto r = S::fma(n, S::splat(-kLow), S::fma(n, S::splat(-kHigh), x));
  T factor = kSingle ? 5040. : 6227020800.;  // 7! and 13!
  auto sum = S::splat(1 / factor);
  GCN_UNROLL
  for (int power = kSingle ? 7 : 13; power > 0; --power)
    sum = S::fma(sum, r, S::splat(1 / (factor /= power)));
  const auto scale = bits_as<typename S::Vec>(bits_as<Ints>(shifted) << (kSingle ? 23 : 52));
  return x < static_cast<T>(kSingle ? -80 : -700) ? typename S::Vec{} : sum * scale;
}

}  // namespace
}  // namespace gcn::cpu
