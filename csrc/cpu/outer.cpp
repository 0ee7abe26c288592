// The gradient of a linear layer's weight, as a sum over blocks of rows.
#include "row_blocks.h"

namespace gcn::cpu {
namespace {

template <class T>
void outer(const OuterArgs& args, const LiveRows& live, int threads) {
  constexpr int64_t kRows = 2 * kBlockRows, kSlice = 288;
  const Dense& b = args.b;
  const int64_t height = args.a_width, width = b.width, size = height * width + height;
  const int64_t parts =
      parts_for(live.count(), std::max<int64_t>(kRows, std::min(height, width) * 4),
                std::clamp<int64_t>((1 << 20) / size, 1, 64));
  // Slices of the result's rows keep it in L2, and give work to threads that have no part.
  const int64_t useful = threads_for(live.count() * size, kGrain, threads);
  const int64_t sharing = (useful + parts - 1) / parts, least = (height + kSlice - 1) / kSlice;
  const int64_t slices = std::min((least + sharing - 1) / sharing * sharing, (height + 11) / 12);
  const int64_t spacing = (size + 15) / 16 * 16,
                slice = ((height + slices - 1) / slices + 11) / 12 * 12;
  const auto partial = aligned_array<T>((parts - 1) * spacing + height);
  const auto product_of = [&](int64_t part) {
    return part ? partial.get() + (part - 1) * spacing + height : static_cast<T*>(args.out);
  };
  const auto sums_of = [&](int64_t part) {
    return part ? product_of(part) + height * width : partial.get();
  };

  const int64_t jobs = parts * slices, tasks = std::min(jobs, useful);
  const int64_t a_stride = padded<T>(slice), b_stride = padded<T>(width);
  const Columns<T> panels(width);
  run_tasks(tasks, threads, [&](int64_t task) {
    RowBlock<T> block(kRows, std::max(a_stride, b_stride));
    T *const left = block.matrix(0), *const right = block.matrix(1);
    for (int64_t job = jobs * task / tasks; job < jobs * (task + 1) / tasks; ++job) {
      const int64_t part = job / slices, top = std::min(job % slices * slice, height);
      const int64_t tall = std::min(slice, height - top), end = live.count() * (part + 1) / parts;
      T *const product = product_of(part) + top * width, *const sums = sums_of(part) + top, one = 1;
      std::fill_n(product, tall * width, 0), std::fill_n(sums, tall, 0);
      for (int64_t first = live.count() * part / parts; tall > 0 && first < end; first += kRows) {
        block.select(live, first, std::min(first + kRows, end));
        block.copy(b.values, width, right, b_stride);
        block.copy({static_cast<const T*>(args.a.data) + top, args.a.stride}, tall, left, a_stride);
        if (args.sums) {
          GCN_ACTIVE(multiply_kernel)({b.dtype, 1, block.count, tall, &one, 0, 0, left, a_stride,
                                       false, nullptr, sums, 0, false, sums, 0});
        }
        for (int64_t panel = 0; panel < panels.count; ++panel) {
          T* const to = product + panels.first(panel);
          GCN_ACTIVE(multiply_kernel)({b.dtype, tall, block.count, panels.span_of(panel), left, 1,
                                       a_stride, right + panels.first(panel), b_stride, false,
                                       nullptr, to, width, false, to, width});
        }
      }
    }
  });

  T* const out = static_cast<T*>(args.out);
  parallel_ranges(height * width, threads_for(size * (parts - 1), 1 << 15, threads), threads,
                  [&](int64_t, int64_t first, int64_t last) {
                    for (int64_t part = 1; part < parts; ++part) {
                      const T* from = product_of(part);
                      for (int64_t i = first; i < last; ++i) out[i] += from[i];
                    }
                  });
  for (int64_t i = 0; args.sums && i < height; ++i) {
    T& total = static_cast<T*>(args.sums)[i] = 0;
    for (int64_t part = 0; part < parts; ++part) total += sums_of(part)[i];
  }
}

}  // namespace

void run(const OuterArgs& args, const LiveRows& live, int threads) {
  (args.b.dtype == Dtype::kFloat32 ? outer<float> : outer<double>)(args, live, threads);
}

}  // namespace gcn::cpu
