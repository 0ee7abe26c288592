// Norms, activations and their gradients on a range of rows, compiled once for each instruction
// set.
#include "activation.h"
#include "dropout.h"

namespace gcn::cpu {
namespace {

template <class T, int W>
class RowwiseKernel {
  // Copies, which the compiler need not read again after each store.
  const RowwiseArgs& args;
  const int64_t width;
  const T *const mean, *const scale, *const weight, *const bias, *const shares;
  T* const sums;
  const double eps;

  template <class Term>
  GCN_INLINE T mean_of_row(const Term& term) const {
    Vector<T, W> wide = {};
    T rest = 0;
    for_lanes<T, W>(width, [&](auto v, int64_t c) {
      if constexpr (v.kSize == W) wide += term(v, c);
      if constexpr (v.kSize != W) rest += v.sum(term(v, c));
    });
    return (Simd<T, W>::sum(wide) + rest) / width;
  }

  // Each gives a function from some columns to their values at mean 0 and variance 1.
  GCN_INLINE auto by_columns(const T* x) const {
    return [x, mean = mean, scale = scale](auto v, int64_t c) {
      return (v.load(x + c) - v.load(mean + c)) * v.load(scale + c);
    };
  }

  GCN_INLINE auto by_row(const T* x, T& factor) const {
    const T middle = mean_of_row([=](auto v, int64_t c) { return v.load(x + c); });
    const T variance = mean_of_row(
        [=](auto v, int64_t c) { return (v.load(x + c) - middle) * (v.load(x + c) - middle); });
    factor = static_cast<T>(1 / __builtin_sqrt(variance + eps));
    return [=](auto v, int64_t c) { return (v.load(x + c) - middle) * factor; };
  }

  template <class Standard>
  GCN_INLINE void stretch(const Standard& standard, T* out) const {
    for_lanes<T, W>(width, [=, *this](auto v, int64_t c) {
      v.store(out + c, v.fma(standard(v, c), v.load(weight + c), v.load(bias + c)));
    });
  }

  template <class Standard>
  GCN_INLINE void add_gradients(const Standard& standard, const T* grad) const {
    for_lanes<T, W>(width, [=, *this](auto v, int64_t c) {
      v.store(sums + c, v.fma(v.load(grad + c), standard(v, c), v.load(sums + c)));
      v.store(sums + width + c, v.load(sums + width + c) + v.load(grad + c));
    });
  }

  GCN_INLINE void row_norm_backward(const T* x, const T* grad, T* out) const {
    T factor;
    const auto standard = by_row(x, factor);
    const auto pull = [=, *this](auto v, int64_t c) {
      return v.load(grad + c) * v.load(weight + c);
    };
    add_gradients(standard, grad);
    const T middle = mean_of_row(pull);
    const T along = mean_of_row([=](auto v, int64_t c) { return pull(v, c) * standard(v, c); });
    for_lanes<T, W>(width, [=](auto v, int64_t c) {
      v.store(out + c, (pull(v, c) - middle - standard(v, c) * along) * factor);
    });
  }

  GCN_INLINE void column_norm_backward(const T* x, const T* grad, T* out) const {
    for_lanes<T, W>(width, [=, *this, standard = by_columns(x)](auto v, int64_t c) {
      auto pull = v.load(grad + c);
      if (shares) pull -= v.fma(standard(v, c), v.load(shares + c), v.load(shares + width + c));
      v.store(out + c, pull * v.load(weight + c) * v.load(scale + c));
    });
  }

  GCN_INLINE void add_deviations(const T* x, int64_t rows) const {
    for_lanes<T, W>(width, [=, *this](auto v, int64_t c) {
      auto sum = v.load(sums + c), squares = v.load(sums + width + c);
      for (int64_t r = 0; r < rows; ++r) {
        const auto deviation = v.load(x + r * args.x.stride + c) - v.load(mean + c);
        sum += deviation, squares = v.fma(deviation, deviation, squares);
      }
      v.store(sums + c, sum), v.store(sums + width + c, squares);
    });
  }

  GCN_INLINE const T* x_at(int64_t row) const {
    return static_cast<const T*>(args.x.data) + row * args.x.stride;
  }

  GCN_INLINE uint8_t* passes_at(int64_t row) const { return args.passes + row * ((width + 7) / 8); }

  void normalise(int64_t row, int64_t count, T* out) const {
    T factor;
    for (int64_t r = 0; r < count; ++r, out += width) {
      const T* x = x_at(row + r);
      args.norm == Norm::kRows ? stretch(by_row(x, factor), out) : stretch(by_columns(x), out);
    }
  }

  // Calls body(x, place in the block, count) for each part of the block that is contiguous in x.
  template <class Body>
  GCN_INLINE void for_spans(int64_t row, int64_t count, const Body& body) const {
    const int64_t rows = args.x.stride == width ? count : 1;
    for (int64_t r = 0; r < count; r += rows) body(x_at(row + r), r * width, rows * width);
  }

  void drop_block(int64_t row, int64_t count, const T* from, T* to) const {
    drop_elements<T, W * sizeof(T)>(args.rate, args.key, row * width, count * width, from, to);
  }

  void note_passes(const T* result, uint8_t* bits) const {
    int64_t c = 0;
#ifdef __AVX2__
    if constexpr (sizeof(T) == 4) {
      for (; c + 8 <= width; c += 8)
        bits[c / 8] = ~_mm256_movemask_ps(bits_as<__m256>(Simd<T, 8>::load(result + c) <= 0));
    }
#endif
    for (; c < width; ++c) bits[c / 8] = (c % 8 ? bits[c / 8] : 0) | !(result[c] <= 0) << c % 8;
  }

  void let_pass(const uint8_t* bits, const T* grad, T* out) const {
    const T factor = dropout_scale<T>(args.rate);
    for_lanes<T, lesser(W, 8)>(width, [=](auto v, int64_t c) {
      const auto scaled = v.load(grad + c) * factor;
      if constexpr (v.kSize == 1) {
        out[c] = bits[c / 8] >> c % 8 & 1 ? scaled : 0;
      } else {
        decltype(scaled < 0) places = {};
        GCN_UNROLL
        for (int i = 0; i < v.kSize; ++i) places[i] = 1 << i;
        v.store(out + c, (places & bits[c / 8] >> c % 8) != 0 ? scaled : v.splat(0));
      }
    });
  }

  void forward(int64_t row, int64_t count, T* out) const {
    const auto activate = [&](const T* x, int64_t place, int64_t size) {
      Activations<T, W>::forward(args.activation, args.slope, size, x, out + place);
    };
    if (args.norm == Norm::kNone) {
      for_spans(row, count, activate);
    } else {
      normalise(row, count, out);
      if (args.activation != Activation::kNone) activate(out, 0, count * width);
    }
    if (args.rate > 0) drop_block(row, count, out, out);
    for (int64_t r = 0; args.passes && r < count; ++r)
      note_passes(out + r * width, passes_at(row + r));
  }

  // The gradient of the norm's result. It is left in `out`, unless it is `grad` itself.
  const T* behind_norm(int64_t row, int64_t count, const T* grad, T* space, T* out) const {
    using Of = Activations<T, W>;
    if (args.rate > 0) drop_block(row, count, grad, out), grad = out;
    if (args.activation == Activation::kNone) return grad;
    const auto pull = [&](const T* kept, int64_t place, int64_t size) {
      Of::backward(args.activation, args.slope, size, kept, grad + place, out + place);
    };
    if (args.norm == Norm::kNone) return for_spans(row, count, pull), out;
    normalise(row, count, space);
    if (args.activation == Activation::kTanh || args.activation == Activation::kSigmoid)
      Of::forward(args.activation, 0, count * width, space, space);
    return pull(space, 0, count * width), out;
  }

  void backward(const RowwiseJob& job, int64_t row, int64_t count, T* out) const {
    const T* grad = static_cast<const T*>(args.grad) + row * width;
    if (args.passes) {
      for (int64_t r = 0; r < count; ++r)
        let_pass(passes_at(row + r), grad + r * width, out + r * width);
      return;
    }
    if (job.kind == RowwiseJob::kWrite) {
      grad = behind_norm(row, count, grad, static_cast<T*>(job.space), out);
    } else if (args.rate > 0 || args.activation != Activation::kNone) {
      grad = out;
    }
    for (int64_t r = 0; args.norm != Norm::kNone && r < count; ++r, grad += width, out += width) {
      const T* x = x_at(row + r);
      if (args.norm == Norm::kRows) {
        row_norm_backward(x, grad, out);
        continue;
      }
      if (job.kind == RowwiseJob::kWrite) add_gradients(by_columns(x), grad);
      if (args.norm == Norm::kColumns || shares) column_norm_backward(x, grad, out);
    }
  }

 public:
  RowwiseKernel(const RowwiseArgs& args, const RowwiseJob& job)
      : args(args),
        width(args.width),
        mean(static_cast<const T*>(args.mean)),
        scale(static_cast<const T*>(args.scale)),
        weight(static_cast<const T*>(args.weight)),
        bias(static_cast<const T*>(args.bias)),
        shares(static_cast<const T*>(job.shares)),
        sums(static_cast<T*>(job.sums)),
        eps(args.eps) {}

  void run(const RowwiseJob& job) const {
    const int64_t most = rows_in_block(width);
    for (int64_t row = job.first; row < job.last; row += most) {
      const int64_t count = lesser(most, job.last - row);
      if (job.kind == RowwiseJob::kMeasure) {
        add_deviations(x_at(row), count);
      } else {
        T* const out = static_cast<T*>(args.out) + row * width;
        args.grad ? backward(job, row, count, out) : forward(row, count, out);
      }
    }
  }
};

template <int kBytes>
void run_rowwise(const RowwiseArgs& args, const RowwiseJob& job) {
  if (args.dtype == Dtype::kFloat64) return RowwiseKernel<double, kBytes / 8>(args, job).run(job);
  RowwiseKernel<float, kBytes / 4>(args, job).run(job);
}

}  // namespace

template <Isa kIsa>
void rowwise_kernel(const RowwiseArgs& args, const RowwiseJob& job) {
  run_rowwise<kTraits<kIsa>.bytes>(args, job);
}
template void rowwise_kernel<Isa::GCN_ISA>(const RowwiseArgs&, const RowwiseJob&);

}  // namespace gcn::cpu
