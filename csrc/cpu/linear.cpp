// The dense product of a layer.
#include "row_blocks.h"

namespace gcn::cpu {
namespace {

// A weight in panels of a few columns, each of which lies in one piece.
template <class T>
class Panels {
  static constexpr int64_t kInner = 384;  // so much of a panel stays in L1
  const Weight& weight_;
  const Columns<T> panels_;
  Array<T> values_;

 public:
  Panels(const Weight& weight, int threads)
      : weight_(weight),
        panels_(weight.width),
        values_(aligned_array<T>(weight.inner * weight.width)) {
    const int64_t tasks = threads_for(weight.inner * weight.width, 1 << 13, threads);
    parallel_ranges(panels_.count, tasks, threads, [&](int64_t, int64_t panel, int64_t last) {
      for (const int64_t row = weight.row, column = weight.column; panel < last; ++panel) {
        const T* from = static_cast<const T*>(weight.data) + panels_.first(panel) * column;
        T* to = values_.get() + panels_.first(panel) * weight.inner;
        for (int64_t k = 0, span = panels_.span_of(panel); k < weight.inner;
             ++k, from += row, to += span) {
          if (column == 1) std::memcpy(to, from, span * sizeof(T));
          for (int64_t j = 0; column != 1 && j < span; ++j) to[j] = from[j * column];
        }
      }
    });
  }

  void multiply(int64_t rows, Rows x, const T* bias, Rows addend, bool relu, T* out) const {
    const int64_t inner = weight_.inner, steps = (inner + kInner - 1) / kInner;
    const auto at = [](const void* row, int64_t column) {
      return row ? static_cast<const T*>(row) + column : nullptr;
    };
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t k = inner * step / steps, count = inner * (step + 1) / steps - k;
      const bool is_last = step + 1 == steps;
      for (int64_t panel = 0; panel < panels_.count; ++panel) {
        const int64_t column = panels_.first(panel), span = panels_.span_of(panel);
        // Each panel fetches its share of the next block of rows.
        GCN_ACTIVE(multiply_kernel)(
            {sizeof(T) == 4 ? Dtype::kFloat32 : Dtype::kFloat64, rows, count, span, at(x.data, k),
             x.stride, 1, values_.get() + column * inner + k * span, span, step > 0,
             is_last ? at(bias, column) : nullptr, is_last ? at(addend.data, column) : nullptr,
             addend.stride, relu && is_last, out + column, weight_.width,
             kBlockRows * x.stride + count * panel / panels_.count,
             (count + panels_.count - 1) / panels_.count});
      }
    }
  }
};

template <class T>
void finish_row(int64_t width, const T* bias, const T* addend, bool relu, T* out) {
  for (int64_t c = 0; c < width; ++c) {
    const T sum = (bias ? bias[c] : 0) + (addend ? addend[c] : 0);
    out[c] = relu && sum < 0 ? 0 : sum;
  }
}

template <class T>
void forward(const LinearArgs& args, const LiveRows& live, int threads) {
  const Dense& x = args.x;
  const int64_t width = args.weight.width;
  const T *bias = static_cast<const T*>(args.bias),
          *addend = static_cast<const T*>(args.addend.data);
  prefer_huge_pages(args.out, x.rows * width * sizeof(T));
  const Panels<T> panels(args.weight, threads);
  const int64_t cost = x.width * std::max<int64_t>(width, 16), widest = std::max(width, x.width);
  const int64_t tasks = threads_for(live.count() * cost, kGrain, threads);
  // With few inputs the time goes into writing, which is quickest along a few whole rows.
  const int64_t height = x.width <= 32 && width > 128 ? 6 : kBlockRows;
  parallel_ranges(live.count(), tasks, threads, [&](int64_t, int64_t first, int64_t last) {
    RowBlock<T> block(kBlockRows, 2 * widest);
    for (T* const spare = block.matrix(0); first < last; first += height) {
      block.select(live, first, std::min(first + height, last));
      const Rows rows = block.gathered(x.values, x.width, spare);
      const Rows added = block.gathered(args.addend, width, spare + kBlockRows * widest);
      block.write(args.out, width,
                  [&](T* out) { panels.multiply(block.count, rows, bias, added, args.relu, out); });
    }
  });
  if (!bias && !addend) return zero_gaps(live, args.out, width * sizeof(T), threads);
  const int64_t gaps = (x.rows - live.count()) * width;
  parallel_ranges(
      x.rows, gaps > 1 << 15 ? 8 * threads : 1, threads, [&](int64_t, int64_t a, int64_t b) {
        for_gaps(live, a, b, [&](int64_t row, int64_t end) {
          for (; row < end; ++row) {
            finish_row<T>(width, bias, addend ? addend + row * args.addend.stride : nullptr,
                          args.relu, static_cast<T*>(args.out) + row * width);
          }
        });
      });
}

}  // namespace

void run(const LinearArgs& args, const LiveRows& live, int threads) {
  (args.x.dtype == Dtype::kFloat32 ? forward<float> : forward<double>)(args, live, threads);
}

}  // namespace gcn::cpu
