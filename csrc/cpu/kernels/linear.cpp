// A dense product of small blocks, compiled once for each instruction set.
//
// Each output is one chain of multiply-adds in the order of k, so any tiling gives the same bits.
#include "../jobs.h"
#include "columns.h"

namespace gcn::cpu {
namespace {

// Keeps kRows × kVecs vectors of the output in registers.
template <class Columns, int kRows>
GCN_INLINE void multiply_tile(const Block& p, int64_t row, int64_t column, int64_t span) {
  using T = typename Columns::Stored;
  using S = typename Columns::S;
  using Vec = typename S::Vec;
  constexpr int kVecs = Columns::kVecs;
  const Columns columns(span);
  const int64_t a_row = p.a_row, a_inner = p.a_inner, b_inner = p.b_inner, width = p.out_row;
  const T* a = static_cast<const T*>(p.a) + row * a_row;
  const T* b = static_cast<const T*>(p.b) + column;

  T* out = static_cast<T*>(p.out) + row * width + column;
  const T* addend = static_cast<const T*>(p.addend);
  const int64_t addend_row = p.addend_row;
  Vec sum[kRows][kVecs] = {};
  GCN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) {
      if (p.continues) sum[r][v] = columns.load(out + r * width, v);
    }
  }
  // Prefetches come a row at a time between the steps, because a burst of them would stall.
  for (int64_t part = 0, k = 0; part < kRows; ++part) {
    constexpr int kLines = ceil_div(sizeof sum[0], kLine);
    constexpr int64_t kSize = sizeof(T);
    prefetch<kLines, true>(out, (part + kRows) * width * kSize);
    if (addend) prefetch<kLines>(addend + column, (row + part + kRows) * addend_row * kSize);
    for (int64_t byte = 0; byte < p.later_count * kSize; byte += kLine)
      prefetch<1, false, 2>(p.a, ((row + part) * a_row + p.later) * kSize + byte);
    for (const int64_t end = p.inner * (part + 1) / kRows; k < end;
         ++k, a += a_inner, b += b_inner) {
      Vec right[kVecs];
      GCN_UNROLL
      for (int v = 0; v < kVecs; ++v) right[v] = columns.load(b, v);
      GCN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vec left = S::splat(a[r * a_row]);
        GCN_UNROLL
        for (int v = 0; v < kVecs; ++v) sum[r][v] = S::fma(left, right[v], sum[r][v]);
      }
    }
  }

  const T* bias = static_cast<const T*>(p.bias);
  const bool relu = p.relu;
  GCN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) {
      if (bias) sum[r][v] += columns.load(bias + column, v);
      if (addend) sum[r][v] += columns.load(addend + (row + r) * addend_row + column, v);
      if (relu) sum[r][v] = S::relu(sum[r][v]);
    }
    GCN_UNROLL
    for (int v = 0; v < kVecs; ++v) columns.store(out + r * width, v, sum[r][v]);
  }
}

template <class Columns, int kRows>
void multiply_rows(const Block& p, int64_t row, int64_t column, int64_t span) {
  for (; row + kRows <= p.rows; row += kRows) {
    multiply_tile<Columns, kRows>(p, row, column, span);
  }
  if constexpr (kRows > 1) {
    if (row < p.rows) multiply_rows<Columns, (kRows > 4 ? 4 : 1)>(p, row, column, span);
  }
}

template <class T, int kLanes, int kSums, int kVecs>
void multiply_columns(const Block& p, int64_t column, int64_t span) {
  if constexpr (kVecs > 1) {
    if (span <= (kVecs - 1) * kLanes) {
      return multiply_columns<T, kLanes, kSums, kVecs - 1>(p, column, span);
    }
  }
  multiply_rows<Overlapped<T, kLanes, kVecs>, lesser(kSums / kVecs, 8)>(p, 0, column, span);
}

template <class T, int kLanes, int kSums, int kMaxVecs>
void multiply_typed(const Block& p) {
  if constexpr (kLanes > 1) {
    if (p.width < kLanes) return multiply_typed<T, kLanes / 2, kSums, (kLanes > 2 ? 2 : 1)>(p);
  }
  for_column_blocks<kLanes, kMaxVecs>(p.width, [&](int64_t column, int64_t span) {
    multiply_columns<T, kLanes, kSums, kMaxVecs>(p, column, span);
  });
}

// kSums registers hold the output, and the rest one row of b and one element of a.
template <int kBytes, int kRegisters>
void multiply_block(const Block& p) {
  constexpr int kSums = kRegisters * 3 / 4, kMaxVecs = kRegisters > 16 ? 4 : 3;
  if (p.dtype == Dtype::kFloat32) {
#ifdef __AVX2__
    if (p.width > 4 && p.width < 8) return multiply_rows<Masked, 8>(p, 0, 0, p.width);
#endif
    multiply_typed<float, kBytes / 4, kSums, kMaxVecs>(p);
  } else {
    multiply_typed<double, kBytes / 8, kSums, kMaxVecs>(p);
  }
}

}  // namespace

template <Isa kIsa>
void multiply_kernel(const Block& block) {
  multiply_block<kTraits<kIsa>.bytes, kTraits<kIsa>.registers>(block);
}
template void multiply_kernel<Isa::GCN_ISA>(const Block&);

}  // namespace gcn::cpu
