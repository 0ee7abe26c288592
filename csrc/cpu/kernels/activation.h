// The activations and their derivatives, on whole vectors, to a few units in the last place.
#pragma once

#include "../rowwise.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

template <class T, int kLanes>
class Activations {
  using S = Simd<T, kLanes>;
  using Vec = typename S::Vec;
  static constexpr bool kSingle = sizeof(T) == 4;

  static GCN_INLINE Vec minus_abs(Vec x) { return x > 0 ? -x : x; }

  static GCN_INLINE Vec exp(Vec negative) {
    Vec x[] = {negative};
    exp_of_negative<T, kLanes>(x);
    return x[0];
  }

  // exp(x) - 1 for x <= 0. Near 0 the subtraction would cancel, so it takes the series there.
  static GCN_INLINE Vec expm1(Vec x) {
    constexpr int kTerms = kSingle ? 7 : 13;
    T factor = kSingle ? 5040. : 6227020800.;  // kTerms!
    Vec sum = S::splat(1 / factor);
    GCN_UNROLL
    for (int power = kTerms; power > 1; --power)
      sum = S::fma(sum, x, S::splat(1 / (factor /= power)));
    return x > static_cast<T>(-0.35) ? sum * x : exp(x) - 1;
  }

  // log(1 + x) for x in [0, 1], as twice the inverse hyperbolic tangent of x / (2 + x).
  static GCN_INLINE Vec log1p(Vec x) {
    const Vec s = x / (x + 2), square = s * s;
    Vec sum = {};
    GCN_UNROLL
    for (int n = kSingle ? 13 : 33; n > 0; n -= 2) sum = S::fma(sum, square, S::splat(T{2} / n));
    return sum * s;
  }

  // Sets `rest` to 1 minus the result.
  static GCN_INLINE Vec sigmoid(Vec x, Vec& rest) {
    const Vec small = exp(minus_abs(x)), upper = 1 / (small + 1), lower = small * upper;
    rest = x > 0 ? lower : upper;
    return x > 0 ? upper : lower;
  }

  static GCN_INLINE Vec tanh(Vec x) {
    const Vec less = expm1(minus_abs(x) * 2), negative = less / (less + 2);
    return x > 0 ? -negative : negative;
  }

  // The normal distribution's share below x. `bell` is exp(-x² / 2).
  static GCN_INLINE Vec below(Vec x, Vec bell) {
    if constexpr (kSingle) {  // Abramowitz and Stegun, 26.2.17
      constexpr T kFactors[] = {1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530};
      const Vec t = 1 / (1 - minus_abs(x) * T{0.2316419});
      Vec sum = {};
      GCN_UNROLL
      for (const T factor : kFactors) sum = (sum + factor) * t;
      const Vec tail = sum * bell * kDensity;
      return x > 0 ? 1 - tail : tail;
    } else {
      for (int i = 0; i < kLanes; ++i) x[i] = __builtin_erfc(x[i] * -0.70710678118654752) / 2;
      return x;
    }
  }

  static constexpr T kDensity = 0.39894228040143268;  // 1 / sqrt(2 pi)
  static constexpr T kLinearFrom = 20;                // softplus is x from there on, as in torch

  static constexpr int64_t kAhead = 2048;

  // out[i] = function(x[i], grad[i]). The last few go through a whole vector too.
  template <class Function>
  static GCN_INLINE void map(int64_t count, const T* x, const T* grad, T* out, Function function) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      // The CPU's own prefetcher stops at the end of each page.
      prefetch<1>(x + i, kAhead), prefetch<1>(grad + i, kAhead), prefetch<1, true>(out + i, kAhead);
      S::store(out + i, function(S::load(x + i), S::load(grad + i)));
    }
    if (i == count) return;
    T few[2][kLanes] = {};
    const int64_t bytes = (count - i) * sizeof(T);
    __builtin_memcpy(few[0], x + i, bytes), __builtin_memcpy(few[1], grad + i, bytes);
    S::store(few[0], function(S::load(few[0]), S::load(few[1])));
    __builtin_memcpy(out + i, few[0], bytes);
  }

 public:
  static void forward(Activation kind, T slope, int64_t count, const T* from, T* to) {
    const auto run = [&](auto function) {
      map(count, from, from, to, [=](Vec x, Vec) { return function(x); });
    };
    Vec rest;
    switch (kind) {
      case Activation::kRelu:
        return run([](Vec x) { return S::relu(x); });
      case Activation::kLeakyRelu:
        return run([=](Vec x) { return x > 0 ? x : x * slope; });
      case Activation::kElu:
        return run([=](Vec x) { return x > 0 ? x : expm1(minus_abs(x)) * slope; });
      case Activation::kSilu:
        return run([&](Vec x) { return x * sigmoid(x, rest); });
      case Activation::kGelu:
        return run([](Vec x) { return x * below(x, exp(x * x * T{-0.5})); });
      case Activation::kTanh:
        return run([](Vec x) { return tanh(x); });
      case Activation::kSigmoid:
        return run([&](Vec x) { return sigmoid(x, rest); });
      default:  // softplus
        return run(
            [](Vec x) { return x > kLinearFrom ? x : S::relu(x) + log1p(exp(minus_abs(x))); });
    }
  }

  // `kept` is the function's input or, for the first three, its result.
  static void backward(Activation kind, T slope, int64_t count, const T* kept, const T* grad,
                       T* to) {
    const auto run = [&](auto function) { map(count, kept, grad, to, function); };
    Vec rest;
    switch (kind) {
      case Activation::kRelu:
        return run([](Vec x, Vec g) { return x <= 0 ? Vec{} : g; });
      case Activation::kLeakyRelu:
        return run([=](Vec x, Vec g) { return x > 0 ? g : g * slope; });
      case Activation::kElu:
        return run([=](Vec x, Vec g) { return x > 0 ? g : g * exp(minus_abs(x)) * slope; });
      case Activation::kSilu:
        return run([&](Vec x, Vec g) {
          const Vec share = sigmoid(x, rest);
          return g * share * S::fma(x, rest, S::splat(1));
        });
      case Activation::kGelu:
        return run([](Vec x, Vec g) {
          const Vec bell = exp(x * x * T{-0.5});
          return g * S::fma(x * kDensity, bell, below(x, bell));
        });
      case Activation::kTanh:
        return run([](Vec y, Vec g) { return g * S::fma(-y, y, S::splat(1)); });
      case Activation::kSigmoid:
        return run([](Vec y, Vec g) { return g * (1 - y) * y; });
      default:  // softplus
        return run([&](Vec x, Vec g) { return x > kLinearFrom ? g : g * sigmoid(x, rest); });
    }
  }
};

}  // namespace
}  // namespace gcn::cpu
