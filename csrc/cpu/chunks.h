// How the kernels with heads walk a row: a chunk of edges at a time, as pointers to their features.
//
// S is the type of sums and W the lanes of a vector. Features in another format are widened into
// working space as they are read, so the arithmetic is compiled for two types and not four.
#pragma once

#include "isa.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

// Hands out a Share's working space.
class Space {
  char *next_, *end_;

 public:
  Space(const Share& share, int64_t width)
      : next_(static_cast<char*>(share.space)), end_(next_ + space_bytes(width)) {}

  template <class T>
  T* take(int64_t count) {
    T* array = reinterpret_cast<T*>(next_);
    next_ += ceil_div(count * sizeof(T), kLine) * kLine;
    if (next_ > end_) __builtin_trap();  // space_bytes is wrong
    return array;
  }

  template <class T>
  T* zeros(int64_t count) {
    return static_cast<T*>(__builtin_memset(take<T>(count), 0, count * sizeof(T)));
  }
};

struct Chunk {
  int count;
  int32_t node[kMaxChunk];  // at the other end
  int64_t edge[kMaxChunk];
};

// Calls body(chunk) until a row is done. `loops` is as in Attention. Before each entry, it calls
// ahead(node, edge) for a later one.
template <class Ahead, class Body>
GCN_INLINE void for_chunks(const Csr& csr, int64_t row, int32_t loops, int size, const Ahead& ahead,
                           const Body& body) {
  constexpr int kAhead = 24;
  const int64_t end = csr.rowptr[row + 1], skipped = loops < 0 ? -1 : row;
  bool needs_loop = row < loops;
  for (int64_t k = csr.rowptr[row]; k < end || needs_loop;) {
    Chunk chunk;
    int count = 0;
    for (; k < end && count < size; ++k) {
      const int64_t later = lesser<int64_t>(k + kAhead, csr.entries - 1);
      ahead(csr.col[later], csr.order ? csr.order[later] : later);
      chunk.node[count] = csr.col[k], chunk.edge[count] = csr.order ? csr.order[k] : k;
      count += csr.col[k] != skipped;
    }
    if (needs_loop && count < size) {
      chunk.node[count] = static_cast<int32_t>(row), chunk.edge[count++] = csr.entries + row;
      needs_loop = false;
    }
    chunk.count = count;
    if (count > 0) body(chunk);
  }
}

template <class S, int W>
void write_row(Dtype dtype, void* out, int64_t row, int64_t width, const S* from) {
  with_format(dtype, [&](auto* format) {
    using T = Pointee<decltype(format)>;
    if constexpr (sizeof(SumType<T>) == sizeof(S)) {
      T* to = static_cast<T*>(out) + row * width;
      for_lanes<S, W>(width, [=](auto v, int64_t c) { v.store(to + c, v.load(from + c)); });
    }
  });
}

// Reads rows of some features into up to `count` slots.
template <class S, int W>
class Reader {
  const char* data_;
  Dtype dtype_;
  int64_t stride_, width_, bytes_;
  S* slots_ = nullptr;

  __attribute__((noinline)) const S* widen(const char* from, S* to) const {
    with_format(dtype_, [&](auto* format) {
      using T = Pointee<decltype(format)>;
      if constexpr (sizeof(T) == 2 && sizeof(S) == 4) {
        const T* row = reinterpret_cast<const T*>(from);
        for_lanes<S, W>(width_, [=](auto v, int64_t c) { v.store(to + c, v.load(row + c)); });
      }
    });
    return to;
  }

 public:
  Reader(Rows rows, Dtype dtype, int64_t width, int count, Space& space)
      : data_(static_cast<const char*>(rows.data)),
        dtype_(dtype),
        stride_(rows.stride * size_of(dtype)),
        width_(width),
        bytes_(data_ ? lesser<int64_t>(width * size_of(dtype), 16 * kLine) : 0) {
    if (data_ && size_of(dtype) == 2) slots_ = space.take<S>(count * width);
  }

  explicit operator bool() const { return data_ != nullptr; }

  GCN_INLINE const S* operator()(int64_t row, int slot = 0) const {
    const char* from = data_ + row * stride_;
    return slots_ ? widen(from, slots_ + slot * width_) : reinterpret_cast<const S*>(from);
  }

  // The row at each edge's other end or, if those are not `gathered`, `row` for all of them.
  GCN_INLINE void read(const Chunk& chunk, bool gathered, int64_t row, const S** rows) const {
    const S* own = gathered ? nullptr : (*this)(row);
    for (int k = 0; k < chunk.count; ++k) rows[k] = gathered ? (*this)(chunk.node[k], k) : own;
  }

  GCN_INLINE void fetch(int64_t row) const {
    for (int64_t line = 0; line < bytes_; line += kLine)
      prefetch<1, false, 2>(data_, row * stride_ + line);
  }
};

// Runs Kernel<S, W>, which has a constructor and a `run` for each kind of arguments.
template <template <class, int> class Kernel, int kBytes, class Args>
void run_typed(const Args& args, const Share& share) {
  Space space(share, args.width);
  if (args.dtype == Dtype::kFloat64)
    return Kernel<double, kBytes / 8>(args, space).run(args, share);
  Kernel<float, kBytes / 4>(args, space).run(args, share);
}

}  // namespace
}  // namespace gcn::cpu
