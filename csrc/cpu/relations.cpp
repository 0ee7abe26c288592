// Splits the products of relations.h over threads, and feeds the kernels a block of pairs at a
// time.
#include "relations.h"

#include "row_blocks.h"
#include "rows.h"

namespace gcn::cpu {
namespace {

// One thread's way through the pairs of some edges of one relation.
template <class T>
class Pairs {
  const Walk& all_;
  const Dense& x_;
  const LiveRows& live_;
  const int32_t* const live_end_;
  const bool is_far_;
  std::vector<int32_t> live_row_, live_col_;
  std::vector<T> live_value_;
  Walk walk_;  // `all_`, or the copy of its live edges
  int64_t next_ = 0, last_ = 0;
  int32_t rowptr_[kBlockRows + 1];

 public:
  int32_t rows[kBlockRows + 1];
  int64_t count = 0;
  const int64_t stride = padded<T>(x_.width);
  const Array<T> sums = aligned_array<T>(kBlockRows * stride);

  // An edge is left out if its entry in `live_end`, the walk's rows or columns, is not live.
  Pairs(const Walk& walk, const Dense& x, const LiveRows& live, const int32_t* live_end)
      : all_(walk),
        x_(x),
        live_(live),
        live_end_(live_end),
        is_far_(x.rows * x.width * int64_t{sizeof(T)} > l2_bytes() / 2),
        walk_(walk) {}

  // Starts on edges [first, last), and says whether any of them counts.
  bool start(int64_t first, int64_t last) {
    next_ = first, last_ = last;
    if (!live_.is_all()) copy_live_edges(first, last);
    return next_ < last_;
  }

  // Fills `rows` and `sums` for the next `count` pairs, if there are any.
  bool advance() {
    int64_t k = next_, found = 0;
    for (int32_t previous = -1; k < last_; previous = walk_.row[k++]) {
      const bool is_new = walk_.row[k] != previous;
      if (found == kBlockRows && is_new) break;
      // Writing each time saves a branch that no processor could predict.
      rows[found] = walk_.row[k], rowptr_[found] = static_cast<int32_t>(k), found += is_new;
    }
    rowptr_[found] = static_cast<int32_t>(k), next_ = k, count = found;
    if (count == 0) return false;
    const Csr csr = {static_cast<int32_t>(count),
                     static_cast<int32_t>(x_.rows),
                     walk_.edges,
                     rowptr_,
                     walk_.col,
                     nullptr};
    const bool prefetches = is_far_ && k + kMaxEdgesAhead <= walk_.edges;
    GCN_ACTIVE(spmm_kernel)(
        {x_.dtype, csr, walk_.value, nullptr, x_.values, x_.width, nullptr, false, sums.get()},
        {0, count, nullptr, nullptr, stride, prefetches, 0});
    return true;
  }

 private:
  void copy_live_edges(int64_t first, int64_t last) {
    const size_t room = last - first + kMaxEdgesAhead;
    if (live_row_.size() < room)
      live_row_.resize(room), live_col_.resize(room), live_value_.resize(room);
    const T* const value = static_cast<const T*>(all_.value);
    int64_t kept = 0;
    for (int64_t k = first; k < last; ++k) {
      live_row_[kept] = all_.row[k], live_col_[kept] = all_.col[k];
      if (value) live_value_[kept] = value[k];
      kept += live_.is_live[live_end_[k]];
    }
    walk_.row = live_row_.data(), walk_.col = live_col_.data();
    walk_.value = value ? live_value_.data() : nullptr;
    walk_.edges = static_cast<int32_t>(std::min<int64_t>(kept + kMaxEdgesAhead, INT32_MAX));
    next_ = 0, last_ = kept;
  }
};

// One thread's view of the weights of one relation at a time.
//
// The kernel reads them in place if it can. A transposed or large block is first copied into
// panels of a few columns, each of which lies in one piece.
template <class T>
class Blocks {
  static constexpr int64_t kInL1 = 32 << 10;
  const BlockLayout layout_;
  const T* const all_;
  const Columns<T> panels_{layout_.width};
  const int64_t size_ = layout_.inner * layout_.width;
  const bool packs_ = layout_.column != 1 || (panels_.count > 1 && size_ * sizeof(T) > kInL1);
  const Array<T> packed_ = aligned_array<T>(packs_ ? layout_.blocks * size_ : 0);
  const T* chosen_ = nullptr;

 public:
  Blocks(const BlockLayout& layout, const void* all)
      : layout_(layout), all_(static_cast<const T*>(all)) {}

  void choose(int64_t relation) {
    chosen_ = all_ + relation * layout_.relation;
    T* to = packed_.get();
    for (int64_t b = 0; packs_ && b < layout_.blocks; ++b) {
      for (int64_t panel = 0; panel < panels_.count; ++panel) {
        const int64_t span = panels_.span_of(panel);
        pack(chosen_ + b * layout_.block + panels_.first(panel) * layout_.column, span, to);
        to += span * layout_.inner;
      }
    }
  }

  // Both `x` and the contiguous `out` have the blocks side by side.
  void multiply(const Dense& x, T* out) const {
    const int64_t inner = layout_.inner, width = layout_.width;
    for (int64_t b = 0; b < layout_.blocks; ++b) {
      const auto run = [&](const T* weight, int64_t stride, int64_t first, int64_t span) {
        GCN_ACTIVE(multiply_kernel)({x.dtype, x.rows, inner, span,
                                     static_cast<const T*>(x.values.data) + b * inner,
                                     x.values.stride, 1, weight, stride, false, nullptr, nullptr, 0,
                                     false, out + b * width + first, layout_.blocks * width});
      };
      if (!packs_) run(chosen_ + b * layout_.block, layout_.row, 0, width);
      for (int64_t panel = 0; packs_ && panel < panels_.count; ++panel) {
        const int64_t first = panels_.first(panel), span = panels_.span_of(panel);
        run(packed_.get() + b * size_ + first * inner, span, first, span);
      }
    }
  }

 private:
  void pack(const T* from, int64_t span, T* to) const {
    const int64_t inner = layout_.inner, row = layout_.row, column = layout_.column;
    if (column == 1) {
      for (int64_t k = 0; k < inner; ++k) std::copy_n(from + k * row, span, to + k * span);
      return;
    }
    // Rows are adjacent instead. Squares of four let the compiler transpose in registers.
    int64_t j = 0;
    for (; j + 4 <= span; j += 4) {
      int64_t k = 0;
      for (; k + 4 <= inner; k += 4) {
        T square[4][4];
        for (int c = 0; c < 4; ++c) std::copy_n(from + (j + c) * column + k, 4, square[c]);
        for (int r = 0; r < 4; ++r) {
          for (int c = 0; c < 4; ++c) to[(k + r) * span + j + c] = square[c][r];
        }
      }
      for (; k < inner; ++k) {
        for (int c = 0; c < 4; ++c) to[k * span + j + c] = from[(j + c) * column + k];
      }
    }
    for (; j < span; ++j) {
      for (int64_t k = 0; k < inner; ++k) to[k * span + j] = from[j * column + k];
    }
  }
};

// Where the relations' weights are interleaved, each is many short pieces that lie far apart. The
// processor cannot follow so many streams, so this fetches those of a later relation.
template <class T, bool kWrite>
void prefetch_pieces(const BlockLayout& layout, const void* all, int64_t relation, int64_t count) {
  constexpr int64_t kAhead = 2, kInLine = 64 / sizeof(T);
  const int64_t stride = std::max(layout.row, layout.column);
  if (stride <= layout.relation || relation + kAhead >= count) return;
  const T* const later = static_cast<const T*>(all) + (relation + kAhead) * layout.relation;
  for (int64_t k = 0, pieces = layout.column == 1 ? layout.inner : layout.width; k < pieces; ++k) {
    for (int64_t c = 0; c < layout.relation; c += kInLine)
      __builtin_prefetch(later + k * stride + c, kWrite, 2);
  }
  asm volatile("");  // or GCC would drop a function that only prefetches
}

// A task owns a range of the output's rows, and adds to each in the order of the relations. So the
// thread count changes no bit.
template <class T>
void product(const RelationArgs& args, int threads) {
  const Walk& walk = args.walk;
  const BlockLayout& layout = args.layout;
  const int64_t width = layout.blocks * layout.width, size = layout.inner * width;
  const int64_t bytes = walk.rows * width * sizeof(T);
  prefer_huge_pages(args.out, bytes);
  LiveRows live(args.x.values, args.x.dtype, args.x.rows, args.x.width, threads);
  if (!live.is_all() && !(is_finite(args.weight, args.x.dtype, walk.relations * size) &&
                          is_finite(walk.value, args.x.dtype, walk.edges))) {
    live = LiveRows(args.x.rows);
  }
  const int64_t useful = threads_for(walk.edges * (size + 256) + bytes, kGrain, threads);
  // Small ranges stay in L2. But each reads all the weights, so it needs many edges for each.
  const int64_t wanted =
      std::min(2 * bytes / l2_bytes(), walk.edges / (512 * (walk.relations + 1L)));
  const int64_t tasks = std::max<int64_t>(wanted / useful, 1) * useful;
  const Csr by_row = {walk.rows, 0, walk.edges, walk.rowptr, nullptr, nullptr};

  run_tasks(tasks, threads, [&](int64_t task) {
    const int64_t top = first_row_of(by_row, task, tasks);
    const int64_t bottom = first_row_of(by_row, task + 1, tasks);
    std::fill_n(static_cast<T*>(args.out) + top * width, (bottom - top) * width, 0);
    Pairs<T> pairs(walk, args.x, live, walk.col);
    const auto products = aligned_array<T>(kBlockRows * width);
    Blocks<T> blocks(layout, args.weight);
    for (int64_t r = 0; r < walk.relations; ++r) {
      const int32_t* const end = walk.row + walk.start[r + 1];
      const int32_t* const first = std::lower_bound(walk.row + walk.start[r], end, top);
      if (!pairs.start(first - walk.row, std::lower_bound(first, end, bottom) - walk.row)) continue;
      prefetch_pieces<T, false>(layout, args.weight, r, walk.relations);
      blocks.choose(r);
      while (pairs.advance()) {
        blocks.multiply({args.x.dtype, pairs.count, args.x.width, {pairs.sums.get(), pairs.stride}},
                        products.get());
        GCN_ACTIVE(add_rows_kernel)({args.x.dtype, pairs.count, width, {products.get(), width}},
                                    pairs.rows, args.out);
      }
    }
  });
}

// The edges are cut into equal parts, whose number depends on the shapes alone. A part writes the
// relations that begin in it. Its share of one that began earlier is added at the end, in order.
template <class T>
void outer(const RelationOuterArgs& args, int threads) {
  const Walk& walk = args.walk;
  const BlockLayout& layout = args.layout;
  const int64_t inner = layout.inner, width = layout.width, size = layout.blocks * inner * width;
  prefer_huge_pages(args.out, walk.relations * size * sizeof(T));
  const LiveRows live(args.y.values, args.y.dtype, args.y.rows, args.y.width, threads);
  const int64_t parts = parts_for(walk.edges, 1024, std::clamp<int64_t>((1 << 21) / size, 2, 64));
  const auto spare = aligned_array<T>((parts - 1) * size);
  const auto first_edge = [&](int64_t part) { return walk.edges * part / parts; };
  const auto first_relation = [&](int64_t part) -> int64_t {
    if (part == parts) return walk.relations;
    return std::lower_bound(walk.start, walk.start + walk.relations, first_edge(part)) - walk.start;
  };

  run_tasks(parts, threads, [&](int64_t part) {
    Pairs<T> pairs(walk, args.x, live, walk.row);
    const int64_t stride = padded<T>(args.y.width);
    const auto right = aligned_array<T>(kBlockRows * stride);
    const auto sum = [&](int64_t first, int64_t last, T* to, int64_t block, int64_t row) {
      if (!pairs.start(first, std::min(last, first_edge(part + 1)))) {
        for (int64_t b = 0; b < layout.blocks; ++b) {
          for (int64_t k = 0; k < inner; ++k) std::fill_n(to + b * block + k * row, width, 0);
        }
      }
      for (bool adds = false; pairs.advance(); adds = true) {
        for (int64_t i = 0; i < pairs.count; ++i) {
          std::copy_n(
              static_cast<const T*>(args.y.values.data) + pairs.rows[i] * args.y.values.stride,
              args.y.width, right.get() + i * stride);
        }
        for (int64_t b = 0; b < layout.blocks; ++b) {
          T* const out = to + b * block;
          GCN_ACTIVE(multiply_kernel)({args.x.dtype, inner, pairs.count, width,
                                       pairs.sums.get() + b * inner, 1, pairs.stride,
                                       right.get() + b * width, stride, false, nullptr,
                                       adds ? out : nullptr, row, false, out, row});
        }
      }
    };
    int64_t r = first_relation(part);
    if (part > 0)
      sum(first_edge(part), walk.start[r], spare.get() + (part - 1) * size, inner * width, width);
    for (const int64_t last = first_relation(part + 1); r < last; ++r) {
      prefetch_pieces<T, true>(layout, args.out, r, last);
      sum(walk.start[r], walk.start[r + 1], static_cast<T*>(args.out) + r * layout.relation,
          layout.block, layout.row);
    }
  });

  for (int64_t part = 1; part < parts; ++part) {
    const T* from = spare.get() + (part - 1) * size;
    T* const out = static_cast<T*>(args.out) + (first_relation(part) - 1) * layout.relation;
    for (int64_t b = 0; b < layout.blocks; ++b) {
      for (int64_t k = 0; k < inner; ++k, from += width) {
        for (int64_t j = 0; j < width; ++j) out[b * layout.block + k * layout.row + j] += from[j];
      }
    }
  }
}

}  // namespace

void run(const RelationArgs& args, int threads) {
  (args.x.dtype == Dtype::kFloat32 ? product<float> : product<double>)(args, threads);
}

void run(const RelationOuterArgs& args, int threads) {
  (args.x.dtype == Dtype::kFloat32 ? outer<float> : outer<double>)(args, threads);
}

}  // namespace gcn::cpu
