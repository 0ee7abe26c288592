// The SDDMM kernel, compiled once for each instruction set. It walks the edge list as the caller
// gave it, so the work is even and the output needs no permutation.
#include "../jobs.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

// The columns that do not fill a vector go to ever shorter ones.
template <class T, int kLanes>
GCN_INLINE SumType<T> dot(const T* a, const T* b, int64_t width) {
  using S = Simd<SumType<T>, kLanes>;
  SumType<T> total = 0;
  int64_t c = 0;
  if (width >= kLanes) {
    typename S::Vec even = {}, odd = {};
    for (; c + 2 * kLanes <= width; c += 2 * kLanes) {
      even = S::fma(S::load(a + c), S::load(b + c), even);
      odd = S::fma(S::load(a + c + kLanes), S::load(b + c + kLanes), odd);
    }
    if (c + kLanes <= width) {
      even = S::fma(S::load(a + c), S::load(b + c), even);
      c += kLanes;
    }
    total = S::sum(even + odd);
  }
  if constexpr (kLanes > 1) {
    if (c < width) total += dot<T, kLanes / 2>(a + c, b + c, width % kLanes);
  }
  return total;
}

template <class T, int kLanes>
void sddmm_typed(const SddmmArgs args, int64_t first, int64_t last) {
  const T* a = static_cast<const T*>(args.a.data);
  const T* b = static_cast<const T*>(args.b.data);
  auto* out = static_cast<SumType<T>*>(args.out);
  for (int64_t e = first; e < last; ++e) {
    out[e] = dot<T, kLanes>(a + args.target[e] * args.a.stride, b + args.source[e] * args.b.stride,
                            args.width);
  }
}

template <int kBytes>
void sddmm_edges(const SddmmArgs& args, int64_t first, int64_t last) {
  with_format(args.dtype, [&](auto* format) {
    using T = Pointee<decltype(format)>;
    sddmm_typed<T, kBytes / sizeof(SumType<T>)>(args, first, last);
  });
}

}  // namespace

template <Isa kIsa>
void sddmm_kernel(const SddmmArgs& args, int64_t first, int64_t last) {
  sddmm_edges<kTraits<kIsa>.bytes>(args, first, last);
}
template void sddmm_kernel<Isa::GCN_ISA>(const SddmmArgs&, int64_t, int64_t);

}  // namespace gcn::cpu
