// The two dense products of a layer, whose matrices are very tall and narrow.
#include "api.h"
#include "isa.h"
#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {
namespace {

// Rows that stay in L1 or L2 while every tile passes over them; a multiple of each tile's height.
constexpr int64_t kBlockRows = 48;
// Multiply-adds that take a few microseconds.
constexpr int64_t kGrain = 1 << 18;

template <class T>
void linear_typed(const LinearArgs& args, int threads) {
  const int64_t inner = args.inner, width = args.width;
  const auto weight = aligned_array<T>(inner * width);
  for (int64_t k = 0; k < inner; ++k) {
    const T* from = static_cast<const T*>(args.weight) + k * args.weight_row;
    for (int64_t j = 0; j < width; ++j) weight[k * width + j] = from[j * args.weight_column];
  }
  prefer_huge_pages(args.out, args.rows * width * sizeof(T));

  const T* bias = static_cast<const T*>(args.bias.data);
  const auto multiply = active_isa().multiply;
  const int64_t tasks =
      threads_for(args.rows * inner * std::max<int64_t>(width, 16), kGrain, threads);
  parallel_ranges(args.rows, tasks, threads, [&](int64_t, int64_t row, int64_t end) {
    for (; row < end; row += kBlockRows) {
      const T* x = static_cast<const T*>(args.x.data) + row * args.x.stride;
      multiply({args.dtype, std::min(kBlockRows, end - row), inner, width, x, args.x.stride, 1,
                weight.get(), width, bias ? bias + row * args.bias.stride : nullptr,
                args.bias.stride, args.relu, static_cast<T*>(args.out) + row * width});
    }
  });
}

// The rows are cut into parts by their number alone, and the parts are added in order, so the
// thread count does not change the bits.
template <class T>
void outer_typed(const OuterArgs& args, int threads) {
  const int64_t height = args.a_width, width = args.b_width;
  const int64_t size = height * width + height;
  const int64_t most =
      std::clamp<int64_t>(args.rows / (8 * std::max<int64_t>(height, kBlockRows)), 1, 64);
  int64_t parts = 1;
  while (2 * parts <= most) parts *= 2;
  const int64_t spacing = (size + 15) / 16 * 16;
  const auto partial = aligned_array<T>(parts * spacing);

  const auto multiply = active_isa().multiply;
  const int64_t tasks = std::min<int64_t>(parts, threads_for(args.rows * size, kGrain, threads));
  parallel_ranges(parts, tasks, threads, [&](int64_t, int64_t part, int64_t last) {
    for (const T one = 1; part < last; ++part) {
      T* product = partial.get() + part * spacing;
      T* sums = product + height * width;
      std::fill_n(product, size, 0);
      const int64_t end = args.rows * (part + 1) / parts;
      for (int64_t row = args.rows * part / parts; row < end; row += kBlockRows) {
        const int64_t count = std::min(kBlockRows, end - row);
        const T* a = static_cast<const T*>(args.a.data) + row * args.a.stride;
        const T* b = static_cast<const T*>(args.b.data) + row * args.b.stride;
        if (args.sums) {
          multiply(
              {args.dtype, 1, count, height, &one, 0, 0, a, args.a.stride, sums, 0, false, sums});
        }
        multiply({args.dtype, height, count, width, a, 1, args.a.stride, b, args.b.stride, product,
                  width, false, product});
      }
    }
  });

  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) partial[i] += partial[part * spacing + i];
  }
  std::copy_n(partial.get(), height * width, static_cast<T*>(args.out));
  if (args.sums) std::copy_n(partial.get() + height * width, height, static_cast<T*>(args.sums));
}

}  // namespace

void run(const LinearArgs& args, int threads) {
  (args.dtype == Dtype::kFloat32 ? linear_typed<float> : linear_typed<double>)(args, threads);
}

void run(const OuterArgs& args, int threads) {
  (args.dtype == Dtype::kFloat32 ? outer_typed<float> : outer_typed<double>)(args, threads);
}

}  // namespace gcn::cpu
