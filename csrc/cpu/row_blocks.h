// How the dense kernels walk a matrix: in blocks of its live rows, which stay in L2.
#pragma once

#include <cstring>

#include "jobs.h"
#include "live_rows.h"
#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {

constexpr int64_t kBlockRows = 96;   // a multiple of each tile's height
constexpr int64_t kGrain = 1 << 18;  // multiply-adds that take a few microseconds

// Some of the live rows, and one thread's working space for them.
template <class T>
class RowBlock {
  Array<T> space_;
  int64_t size_;

 public:
  int32_t rows[2 * kBlockRows];
  int64_t count = 0;

  // There is room for two matrices of this size.
  RowBlock(int64_t most, int64_t width)
      : space_(aligned_array<T>(2 * most * width)), size_(most * width) {}

  T* matrix(int which) const { return space_.get() + which * size_; }

  void select(const LiveRows& live, int64_t first, int64_t last) {
    count = last - first;
    for (int64_t r = 0; r < count; ++r) rows[r] = static_cast<int32_t>(live[first + r]);
  }

  bool is_range() const { return rows[count - 1] - rows[0] == count - 1; }

  void copy(Rows from, int64_t width, T* to, int64_t stride) const {
    for (int64_t r = 0; r < count; ++r) {
      std::memcpy(to + r * stride, static_cast<const T*>(from.data) + rows[r] * from.stride,
                  width * sizeof(T));
    }
  }

  // These rows of `from`, an equal distance apart. They are copied to `spare` if they are not.
  Rows gathered(Rows from, int64_t width, T* spare) const {
    if (!from.data || from.stride == 0) return from;
    if (is_range()) return {static_cast<const T*>(from.data) + rows[0] * from.stride, from.stride};
    copy(from, width, spare, width);
    return {spare, width};
  }

  // Has fill(to) write these rows of a contiguous output.
  template <class Fill>
  void write(void* out, int64_t width, const Fill& fill) const {
    T* const whole = static_cast<T*>(out);
    if (is_range()) return fill(whole + rows[0] * width);
    fill(matrix(1));
    for (int64_t r = 0; r < count; ++r)
      std::memcpy(whole + rows[r] * width, matrix(1) + r * width, width * sizeof(T));
  }
};

// Rows an odd number of lines apart use all of a cache's sets.
template <class T>
int64_t padded(int64_t width) {
  constexpr int64_t kInLine = 64 / sizeof(T);
  return width <= kInLine ? width : ((width + kInLine - 1) / kInLine | 1) * kInLine;
}

inline int64_t panel_bytes() {
  const IsaTraits isa = kIsas[active_isa()];
  return isa.bytes * (isa.registers > 16 ? 4 : 2);
}

// Cuts some columns into the panels that the kernel takes at a time. The last also has those that
// would fill no more than half of another.
template <class T>
struct Columns {
  const int64_t width, span = panel_bytes() / sizeof(T);
  const int64_t count = std::max<int64_t>((width + span / 2 - 1) / span, 1);

  explicit Columns(int64_t columns) : width(columns) {}
  int64_t first(int64_t panel) const { return panel * span; }
  int64_t span_of(int64_t panel) const { return panel + 1 < count ? span : width - first(panel); }
};

// Sums over the rows are taken in parts whose number depends on the shapes alone. Those are added
// in order, so the thread count changes no bit.
inline int64_t parts_for(int64_t rows, int64_t least, int64_t most) {
  int64_t parts = 1;
  while (2 * parts <= most && 2 * parts * least <= rows) parts *= 2;
  return parts;
}

}  // namespace gcn::cpu
