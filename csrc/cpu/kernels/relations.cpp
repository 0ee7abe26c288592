// Adds a block of rows to scattered rows of an output, compiled once for each instruction set.
#include "../relations.h"

#include "simd.h"

namespace gcn::cpu {
namespace {

template <class T, int kBytes>
void add_rows(const Dense& x, const int32_t* rows, T* out) {
  constexpr int64_t kAhead = 8;
  const int64_t width = x.width;
  const T* from = static_cast<const T*>(x.values.data);
  for (int64_t i = 0; i < x.rows; ++i, from += width) {
    T* const to = out + rows[i] * width;
    const T* const later = out + rows[lesser(i + kAhead, x.rows - 1)] * width;
    for_lanes<T, kBytes / sizeof(T)>(width, [=](auto v, int64_t c) {
      prefetch<1, true>(later + c, 0);
      v.store(to + c, v.load(to + c) + v.load(from + c));
    });
  }
}

}  // namespace

template <Isa kIsa>
void add_rows_kernel(const Dense& x, const int32_t* rows, void* out) {
  constexpr int kBytes = kTraits<kIsa>.bytes;
  if (x.dtype == Dtype::kFloat32) return add_rows<float, kBytes>(x, rows, static_cast<float*>(out));
  add_rows<double, kBytes>(x, rows, static_cast<double*>(out));
}
template void add_rows_kernel<Isa::GCN_ISA>(const Dense&, const int32_t*, void*);

}  // namespace gcn::cpu
