// Norms, activations and their gradients on a range of rows, compiled once for each instruction
// set.
#include "activation.h"
#include "dropout.h"

namespace gcn::cpu {
namespace {

template <class T, int W>
class RowwiseKernel {
  // Copies, which the compiler need not read again after each store.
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
        const auto deviation = v.load(x + r * width + c) - v.load(mean + c);
        sum += deviation, squares = v.fma(deviation, deviation, squares);
      }
      v.store(sums + c, sum), v.store(sums + width + c, squares);
    });
  }

 public:
  RowwiseKernel(const RowwiseArgs& args, const RowwiseJob& job)
      : width(args.width),
        mean(static_cast<const T*>(args.mean)),
        scale(static_cast<const T*>(args.scale)),
        weight(static_cast<const T*>(args.weight)),
        bias(static_cast<const T*>(args.bias)),
        shares(static_cast<const T*>(job.shares)),
        sums(static_cast<T*>(job.sums)),
        eps(args.number) {}

  void run(const RowwiseArgs& args, const RowwiseJob& job) const {
    const T *const x = static_cast<const T*>(args.x), *const grad =
                                                          static_cast<const T*>(args.grad);
    T* const out = static_cast<T*>(args.out);
    const int64_t first = job.first * width, last = job.last * width;
    if (job.kind == RowwiseJob::kMeasure) {
      const int64_t most = width < 4096 ? 4096 / width : 1;  // so many rows stay in L1
      for (int64_t row = job.first; row < job.last; row += most)
        add_deviations(x + row * width, lesser(most, job.last - row));
    } else if (args.function == Function::kDropout) {
      drop_elements<T, W * sizeof(T)>(args.number, args.key, first, last - first, grad + first,
                                      out + first);
    } else if (!args.is_norm()) {
      const auto slope = static_cast<T>(args.number);
      using Of = Activations<T, W>;
      if (!grad) return Of::forward(args.function, slope, last - first, x + first, out + first);
      Of::backward(args.function, slope, last - first, x + first, grad + first, out + first);
    } else if (args.function == Function::kRowNorm) {
      T factor;
      for (int64_t i = first; i < last; i += width) {
        grad ? row_norm_backward(x + i, grad + i, out + i)
             : stretch(by_row(x + i, factor), out + i);
      }
    } else if (job.kind == RowwiseJob::kAdd) {
      for (int64_t i = first; i < last; i += width) add_gradients(by_columns(x + i), grad + i);
    } else {
      for (int64_t i = first; i < last; i += width) {
        grad ? column_norm_backward(x + i, grad + i, out + i) : stretch(by_columns(x + i), out + i);
      }
    }
  }
};

template <int kBytes>
void run_rowwise(const RowwiseArgs& args, const RowwiseJob& job) {
  if (args.dtype == Dtype::kFloat64)
    return RowwiseKernel<double, kBytes / 8>(args, job).run(args, job);
  RowwiseKernel<float, kBytes / 4>(args, job).run(args, job);
}

}  // namespace

template <Isa kIsa>
void rowwise_kernel(const RowwiseArgs& args, const RowwiseJob& job) {
  run_rowwise<kTraits<kIsa>.bytes>(args, job);
}
template void rowwise_kernel<Isa::GCN_ISA>(const RowwiseArgs&, const RowwiseJob&);

}  // namespace gcn::cpu
