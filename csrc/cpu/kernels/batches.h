// How the kernels with heads walk a CSR: a batch of edges at a time, which may span many rows.
//
// Each step of a kernel is then one tight loop over the batch, and a short row costs little more
// than its edges. A long row is cut into runs at places that depend on nothing but the width, so
// neither its neighbours in a batch nor the thread count change a bit.
//
// S is the type of sums and W the lanes of a vector. Features in another format are widened into
// working space as they are read, so the arithmetic is compiled for two types and not four.
#pragma once

#include "../jobs.h"
#include "simd.h"

namespace gcn::cpu {
namespace {

// Hands out a Share's working space.
class Space {
  char *next_, *end_;

 public:
  static constexpr int kSpare = 64;
  const int batch;  // the most edges, and the most runs, in a Batch

  Space(const Share& share, int64_t width)
      : next_(static_cast<char*>(share.space)),
        end_(next_ + space_bytes(width)),
        batch(batch_for(width)) {}

  template <class T>
  T* take(int64_t count) {
    T* array = reinterpret_cast<T*>(next_);
    next_ += ceil_div(count * sizeof(T), kLine) * kLine;
    if (next_ > end_) __builtin_trap();  // space_bytes is wrong
    return array;
  }

  // A row for each edge or run of a batch, and a few vectors to spare.
  template <class T>
  T* rows(int64_t width) {
    return take<T>(batch * width + kSpare);
  }
};

// Edges [begin, end) of a batch, which belong to one row.
struct Run {
  uint32_t row;
  int begin, end;
  bool is_first, is_last;  // of its row

  bool is_whole() const { return is_first && is_last; }
};

// The kernels prefetch the rows of an edge that comes this much later.
constexpr int kBatchAhead = 16;

struct Batch {
  int edges, runs;
  // For each edge: the node at its other end, its place in per-edge buffers, its row and its run.
  // Those that follow the last are only good for prefetching.
  static constexpr int kRoom = kMaxBatch + kBatchAhead;
  uint32_t node[kRoom], edge[kRoom], row[kRoom] = {}, run[kRoom] = {};
  Run list[kMaxBatch];
};

// Cuts some rows into batches. `loops` is as in Attention. A vector holds kStep integers.
template <int kStep>
class Batches {
  using Ints = Vector<int32_t, kStep>;

  const Csr csr_;
  const int64_t last_;
  const int32_t loops_;
  const int size_;
  int64_t row_, entry_;

 public:
  Batches(const Csr& csr, const Share& share, int32_t loops, int size)
      : csr_(csr),
        last_(share.last),
        loops_(loops),
        size_(size),
        row_(share.first),
        entry_(csr.rowptr[row_]) {}

  // False once the rows are done.
  __attribute__((noinline)) bool fill(Batch& batch) {
    const int32_t *const rowptr = csr_.rowptr, *const col = csr_.col, *const order = csr_.order;
    const int64_t size = size_, loops = loops_, last = last_, entries = csr_.entries;
    Ints lane;
    for (int i = 0; i < kStep; ++i) lane[i] = i;
    const auto load = [](const int32_t* from) { return Simd<int32_t, kStep>::load(from); };
    const auto store = [](uint32_t* to, Ints values) {
      __builtin_memcpy(to, &values, sizeof values);
    };
    int64_t row = row_, k = entry_, edges = 0, runs = 0;
    for (; row < last && runs < size; ++runs) {
      const auto skipped = static_cast<int32_t>(loops < 0 ? -1 : row);
      const int64_t left = rowptr[row + 1] - k;
      // A run leaves room for the added loop, which comes last.
      const int64_t end = k + lesser(left, size - 1);
      if (edges + end - k >= size) break;
      Run& run = batch.list[runs];
      run = {static_cast<uint32_t>(row), static_cast<int>(edges), 0, k == rowptr[row], left < size};
      // The entries are copied a whole vector at a time, and the next run overwrites the excess.
      bool has_loop = false;
      int64_t copied = 0;
      for (; copied < end - k && k + copied + kStep <= entries; copied += kStep) {
        const Ints nodes = load(col + k + copied);
        store(batch.node + edges + copied, nodes);
        store(batch.edge + edges + copied,
              order ? load(order + k + copied) : lane + static_cast<int32_t>(k + copied));
        store(batch.row + edges + copied, Ints{} + static_cast<int32_t>(row));
        store(batch.run + edges + copied, Ints{} + static_cast<int32_t>(runs));
        if (skipped >= 0)
          has_loop |=
              any_lane((nodes == skipped) & (lane < static_cast<int32_t>(end - k - copied)));
      }
      const auto add = [&](int64_t node, int64_t edge) {
        batch.node[edges] = static_cast<uint32_t>(node),
        batch.edge[edges] = static_cast<uint32_t>(edge);
        batch.row[edges] = static_cast<uint32_t>(row),
        batch.run[edges] = static_cast<uint32_t>(runs);
      };
      if (!has_loop && copied >= end - k) edges += end - k, k = end;
      for (; k < end; ++k) add(col[k], order ? order[k] : k), edges += col[k] != skipped;
      add(row, entries + row), edges += left < size && row < loops;
      run.end = static_cast<int>(edges), row += left < size;
    }
    for (int i = 0; i < kBatchAhead; i += kStep) {
      const bool exist = k + kBatchAhead <= entries;
      store(batch.node + edges + i, exist ? load(col + k + i) : Ints{});
      store(batch.edge + edges + i, exist && order ? load(order + k + i) : Ints{});
    }
    batch.edges = static_cast<int>(edges), batch.runs = static_cast<int>(runs);
    row_ = row, entry_ = k;
    return runs > 0;
  }
};

template <class S, int W, class Body>
GCN_INLINE void for_batches(const Csr& csr, const Share& share, int32_t loops, int size,
                            const Body& body) {
  Batches<lesser<int>(8, W * sizeof(S) / 4)> batches(csr, share, loops, size);
  for (Batch batch; batches.fill(batch);) body(batch);
}

struct Counting {
  uint32_t values[Batch::kRoom];
  constexpr Counting() : values() {
    for (int k = 0; k < Batch::kRoom; ++k) values[k] = k;
  }
};

constexpr Counting kCounting;

// A row for each edge of a batch.
template <class S>
struct Operand {
  const S* data = nullptr;
  int64_t stride = 0;
  const uint32_t* index = kCounting.values;

  GCN_INLINE const S* operator[](int64_t k) const { return data + index[k] * stride; }

  // Starts to load a line of the row of a later edge.
  GCN_INLINE void fetch(int64_t k, int64_t column) const {
    prefetch<1>(data, (index[k + kBatchAhead] * stride + column) * sizeof(S));
  }
};

// Reads some features, which may be null.
template <class S, int W>
class Reader {
  const char* data_;
  Dtype dtype_;
  int64_t stride_, width_;
  S* widened_ = nullptr;

  __attribute__((noinline)) void widen(int64_t row, int slot) const {
    with_format(dtype_, [&](auto* format) {
      using T = Pointee<decltype(format)>;
      if constexpr (sizeof(T) == 2 && sizeof(S) == 4) {
        const T* from = reinterpret_cast<const T*>(data_) + row * stride_;
        S* to = widened_ + slot * width_;
        for_lanes<S, W>(width_, [=](auto v, int64_t c) { v.store(to + c, v.load(from + c)); });
      }
    });
  }

 public:
  Reader(Rows rows, Dtype dtype, int64_t width, Space& space)
      : data_(static_cast<const char*>(rows.data)),
        dtype_(dtype),
        stride_(rows.stride),
        width_(width) {
    if (data_ && size_of(dtype) == 2) widened_ = space.rows<S>(width);
  }

  explicit operator bool() const { return data_ != nullptr; }

  // The rows with these numbers. It is valid until the next call.
  Operand<S> at(const uint32_t* index, int count) const {
    if (!widened_) return {reinterpret_cast<const S*>(data_), stride_, index};
    fetch(index, count);
    for (int k = 0; k < count; ++k) widen(index[k], k);
    return {widened_, width_};
  }

  // The row at each edge's other end if those are `gathered`, and else at its own.
  Operand<S> at_end(const Batch& batch, bool gathered) const {
    if (gathered || !widened_) return at(gathered ? batch.node : batch.row, batch.edges);
    for (int r = 0; r < batch.runs; ++r) widen(batch.list[r].row, r);
    return {widened_, width_, batch.run};
  }

  // Starts to load these rows all at once, for steps that do not look ahead themselves.
  void fetch(const uint32_t* index, int count) const {
    const int64_t size = size_of(dtype_), stride = stride_ * size;
    for (int64_t line = 0; data_ && line < lesser<int64_t>(width_ * size, 16 * kLine);
         line += kLine) {
      for (int k = 0; k < count; ++k) prefetch<1>(data_, index[k] * stride + line);
    }
  }
};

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

// Takes a row of results for each run, and gives a contiguous output one for each row.
template <class S, int W>
class Writer {
  void* out_;
  Dtype dtype_;
  int64_t width_;
  S *spare_, *carried_;

  bool is_direct(const Run& run) const { return run.is_whole() && size_of(dtype_) == sizeof(S); }

 public:
  Writer(void* out, Dtype dtype, int64_t width, Space& space)
      : out_(out),
        dtype_(dtype),
        width_(width),
        spare_(space.rows<S>(width)),
        carried_(space.take<S>(width)) {}

  // Where the result of run r goes: mostly, straight to the output.
  GCN_INLINE S* place(const Batch& batch, int r) const {
    const Run& run = batch.list[r];
    return is_direct(run) ? static_cast<S*>(out_) + run.row * width_ : spare_ + r * width_;
  }

  // Writes the others. For a long row, merge(r, carried, later) brings the result of its earlier
  // runs up to date, in place. For its first run, `carried` is already a copy of `later`.
  template <class Merge>
  void finish(const Batch& batch, const Merge& merge) const {
    for (int r = 0; r < batch.runs; ++r) {
      const Run& run = batch.list[r];
      if (is_direct(run)) continue;
      const S* result = spare_ + r * width_;
      if (!run.is_whole()) {
        if (run.is_first) __builtin_memcpy(carried_, result, width_ * sizeof(S));
        merge(r, carried_, result), result = carried_;
      }
      if (run.is_last) write_row<S, W>(dtype_, out_, run.row, width_, result);
    }
  }

  // The same for results that add up.
  void finish(const Batch& batch) const {
    finish(batch, [&batch, width = width_](int r, S* carried, const S* later) {
      if (batch.list[r].is_first) return;
      for_lanes<S, W>(width, [=](auto v, int64_t c) {
        v.store(carried + c, v.load(carried + c) + v.load(later + c));
      });
    });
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

// Makes run_typed the ShareKernel for these arguments.
#define GCN_SHARE_KERNEL(Kernel, Args)                                \
  template <>                                                         \
  template <Isa kIsa>                                                 \
  void ShareKernel<Args>::run(const Args& args, const Share& share) { \
    run_typed<Kernel, kTraits<kIsa>.bytes>(args, share);              \
  }                                                                   \
  template void ShareKernel<Args>::run<Isa::GCN_ISA>(const Args&, const Share&)

}  // namespace gcn::cpu
