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
  asm volatile("");  // or GCC would drop a function that only prefetches, as one without effect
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

  // Both give b if either is NaN, as the processor's own instructions do.
  static GCN_INLINE Vec smaller(Vec a, Vec b) { return a < b ? a : b; }
  static GCN_INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

  static GCN_INLINE Vec if_positive(Vec v, Vec yes, Vec no) { return v > Vec{} ? yes : no; }

  static GCN_INLINE Vec load_bytes(const uint8_t* from) {
    Vector<uint8_t, kLanes> bytes;
    __builtin_memcpy(&bytes, from, sizeof bytes);
#ifdef __AVX2__  // GCC would widen them one at a time
    if constexpr (kLanes == 4 || kLanes == 8) {
      __m128i low = {};
      __builtin_memcpy(&low, from, kLanes);
      const __m256i all = _mm256_cvtepu8_epi32(low);
      Vector<int32_t, kLanes> words;
      __builtin_memcpy(&words, &all, sizeof words);
      return __builtin_convertvector(words, Vec);
    }
#endif
    return __builtin_convertvector(__builtin_convertvector(bytes, Vector<int32_t, kLanes>), Vec);
  }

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
  static GCN_INLINE T smaller(T a, T b) { return a < b ? a : b; }
  static GCN_INLINE T larger(T a, T b) { return a > b ? a : b; }
  // As a vector, because the compiler would branch on a sign that no processor can predict.
  static GCN_INLINE T if_positive(T v, T yes, T no) {
    using Few = Simd<T, 16 / sizeof(T)>;
    return Few::if_positive(Few::splat(v), Few::splat(yes), Few::splat(no))[0];
  }
  static GCN_INLINE T load_bytes(const uint8_t* from) { return *from; }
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

// Whether a comparison held in any lane.
template <class Mask>
GCN_INLINE bool any_lane(Mask mask) {
#ifdef __AVX2__
  if constexpr (sizeof mask == 32) return _mm256_movemask_epi8(bits_as<__m256i>(mask)) != 0;
#endif
  uint64_t words[sizeof mask / 8], any = 0;
  __builtin_memcpy(words, &mask, sizeof mask);
  for (const uint64_t word : words) any |= word;
  return any != 0;
}

// Stores the sum of the lanes of each of one, four or eight vectors.
template <class T, int kLanes, class Vec, int kCount>
GCN_INLINE void store_sums(T* to, const Vec (&v)[kCount]) {
  if constexpr (kCount == 1) {
    *to = Simd<T, kLanes>::sum(v[0]);
  } else {
    // Within each four lanes, where shuffles are cheapest, lane i gets a sum of vector first + i.
    const auto add_pairs = [](Vec a, Vec b) {
      const auto place = [](int i) { return i / 4 * 4 + i % 2 * 2 + i / 2 % 2 * kLanes; };
      return shuffle(a, b, place) + shuffle(a, b, [=](int i) { return place(i) + 1; });
    };
    const auto of_four = [&](int first) {
      return add_pairs(add_pairs(v[first], v[first + 1]), add_pairs(v[first + 2], v[first + 3]));
    };
    if constexpr (kCount == 8 && kLanes == 8) {
      const Vec a = of_four(0), b = of_four(4);
      return Simd<T, 8>::store(to, shuffle(a, b, [](int i) { return i < 4 ? i : i + 8; }) +
                                       shuffle(a, b, [](int i) { return i + 4; }));
    }
    GCN_UNROLL
    for (int first = 0; first < kCount; first += 4) {
      const Vec sums = of_four(first);
      Vector<T, 4> fours[kLanes / 4];
      __builtin_memcpy(fours, &sums, sizeof sums);
      GCN_UNROLL
      for (int i = 1; i < kLanes / 4; ++i) fours[0] += fours[i];
      __builtin_memcpy(to + first, fours, sizeof fours[0]);
    }
  }
}

// Replaces each x <= 0 by exp(x), to about an ulp. NaN passes through, and results near the
// subnormals, which are slow to compute with, become 0. Each takes a long chain of steps, so
// several vectors at once are hardly slower than one.
template <class T, int kLanes, int kCount>
GCN_INLINE void exp_of_negative(Vector<T, kLanes> (&x)[kCount]) {
  using S = Simd<T, kLanes>;
  using Vec = typename S::Vec;
  using Ints = decltype(x[0] < x[0]);
  constexpr bool kSingle = sizeof(T) == 4;
  // Adding this leaves x / ln 2, rounded and with the exponent's bias, in the lowest bits.
  constexpr T kRound = kSingle ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
  // ln 2 in two parts, the first of which has few enough bits for an exact product.
  constexpr T kHigh = kSingle ? 0.693359375 : 6.93147180369123816490e-01;
  constexpr T kLow = kSingle ? -2.12194440e-4 : 1.90821492927058770002e-10;
  T factor = kSingle ? 5040. : 6227020800.;  // 7! and 13!
  Vec rest[kCount], sum[kCount];
  GCN_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const Vec shifted = S::fma(x[i], S::splat(1.4426950408889634), S::splat(kRound));
    const Vec n = shifted - kRound;
    const auto is_tiny = x[i] < static_cast<T>(kSingle ? -80 : -700);
    rest[i] = is_tiny ? Vec{} : S::fma(n, S::splat(-kLow), S::fma(n, S::splat(-kHigh), x[i]));
    x[i] = is_tiny ? Vec{} : bits_as<Vec>(bits_as<Ints>(shifted) << (kSingle ? 23 : 52));
    sum[i] = S::splat(1 / factor);
  }
  GCN_UNROLL
  for (int power = kSingle ? 7 : 13; power > 0; --power) {
    const Vec term = S::splat(1 / (factor /= power));
    GCN_UNROLL
    for (int i = 0; i < kCount; ++i) sum[i] = S::fma(sum[i], rest[i], term);
  }
  GCN_UNROLL
  for (int i = 0; i < kCount; ++i) x[i] *= sum[i];
}

}  // namespace
}  // namespace gcn::cpu
