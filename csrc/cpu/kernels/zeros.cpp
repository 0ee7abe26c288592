// Searches a row for elements other than zero, compiled once for each instruction set.
#include "../jobs.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

// `mask` clears the elements' signs, so that -0 counts as zero.
template <int kBytes>
bool has_nonzero(const void* data, int64_t bytes, uint64_t mask) {
  using S = Simd<uint64_t, kBytes / 8>;
  const auto* from = static_cast<const char*>(data);
  const auto load = [&](int64_t at) {
    return S::load(reinterpret_cast<const uint64_t*>(from + at));
  };
  int64_t at = 0;
  for (; at + 4 * kBytes <= bytes; at += 4 * kBytes) {
    const auto all = load(at) | load(at + kBytes) | load(at + 2 * kBytes) | load(at + 3 * kBytes);
    if (any_lane((all & mask) != 0)) return true;
  }
  uint64_t all = 0, word;
  for (; at + 8 <= bytes; at += 8) __builtin_memcpy(&word, from + at, 8), all |= word;
  for (uint16_t half; at < bytes; at += 2) {
    __builtin_memcpy(&half, from + at, 2), all |= uint64_t{half} << at % 8 * 8;
  }
  return (all & mask) != 0;
}

template <class T>
int64_t nonzero_columns_of(const T* row, int64_t width, int32_t* columns) {
  int64_t count = 0, column = 0;
#ifdef __AVX2__
  if constexpr (sizeof(T) == 4) {
    for (; column + 64 <= width; column += 64) {
      uint64_t bits = 0;
      GCN_UNROLL
      for (int i = 0; i < 64; i += 8) {
        const auto is_nonzero = Simd<float, 8>::load(row + column + i) != 0;
        bits |= static_cast<uint64_t>(_mm256_movemask_ps(bits_as<__m256>(is_nonzero))) << i;
      }
      for (; bits; bits &= bits - 1)
        columns[count++] = static_cast<int32_t>(column + __builtin_ctzll(bits));
    }
  }
#endif
  for (; column < width; ++column) {
    columns[count] = static_cast<int32_t>(column), count += row[column] != 0;
  }
  return count;
}

// Lists them, and gives their number.
int64_t nonzero_columns(Dtype dtype, const void* row, int64_t width, int32_t* columns) {
  if (dtype == Dtype::kFloat64)
    return nonzero_columns_of(static_cast<const double*>(row), width, columns);
  return nonzero_columns_of(static_cast<const float*>(row), width, columns);
}

}  // namespace

template <Isa kIsa>
bool has_nonzero_kernel(const void* data, int64_t bytes, uint64_t mask) {
  return has_nonzero<kTraits<kIsa>.bytes>(data, bytes, mask);
}
template bool has_nonzero_kernel<Isa::GCN_ISA>(const void*, int64_t, uint64_t);

template <Isa kIsa>
int64_t nonzero_columns_kernel(Dtype dtype, const void* row, int64_t width, int32_t* columns) {
  return nonzero_columns(dtype, row, width, columns);
}
template int64_t nonzero_columns_kernel<Isa::GCN_ISA>(Dtype, const void*, int64_t, int32_t*);

}  // namespace gcn::cpu
