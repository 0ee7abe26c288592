// Forms each edge's row from the rows of its ends, compiled once for each instruction set.
#include "../gather_sum.h"

#include "simd.h"

namespace gcn::cpu {
namespace {

template <class T, int kLanes>
void gather_sums(const GatherSumArgs args, int64_t first, int64_t last) {
  constexpr int64_t kAhead = 8;  // edges
  const auto row = [](Rows rows, int64_t index) {
    return static_cast<const T*>(rows.data) + index * rows.stride;
  };
  for (int64_t e = first; e < last; ++e) {
    const int64_t later = lesser(e + kAhead, last - 1);
    const T *a = row(args.a, args.a_row[e]), *next_a = row(args.a, args.a_row[later]);
    const T* b = args.b.data ? row(args.b, args.b_row[e]) : nullptr;
    const T* next_b = b ? row(args.b, args.b_row[later]) : next_a;
    const T* addend = args.addend.data ? row(args.addend, e) : nullptr;
    T* out = static_cast<T*>(args.out) + e * args.width;
    for_lanes<SumType<T>, kLanes>(args.width, [&](auto v, int64_t c) {
      if constexpr (v.kSize == kLanes) prefetch<1>(next_a + c, 0), prefetch<1>(next_b + c, 0);
      auto sum = v.load(a + c);
      if (b) sum = args.multiplies ? sum * v.load(b + c) : sum + v.load(b + c);
      if (addend) sum += v.load(addend + c);
      v.store(out + c, args.relu ? v.relu(sum) : sum);
    });
  }
}

}  // namespace

template <Isa kIsa>
void gather_sum_kernel(const GatherSumArgs& args, int64_t first, int64_t last) {
  with_format(args.dtype, [&](auto* format) {
    using T = Pointee<decltype(format)>;
    gather_sums<T, kTraits<kIsa>.bytes / sizeof(SumType<T>)>(args, first, last);
  });
}
template void gather_sum_kernel<Isa::GCN_ISA>(const GatherSumArgs&, int64_t, int64_t);

}  // namespace gcn::cpu
