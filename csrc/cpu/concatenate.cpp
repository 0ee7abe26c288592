// One thread owns a piece. It copies it in the longest runs that its strides allow, and shifts its
// ids while they are still in the cache.
#include "concatenate.h"

#include <cstring>

#include "memory.h"
#include "parallel.h"

namespace gcn::cpu {
namespace {

class Copier {
  const ConcatenateArgs& args_;
  const Piece& piece_;
  const int64_t* const out_strides_;
  int64_t run_ = 1;  // elements that are contiguous on both sides
  int outer_;        // dimensions that are outside such a run

  int64_t size(int d) const { return d == args_.dim ? piece_.length : args_.shape[d]; }

 public:
  Copier(const ConcatenateArgs& args, const Piece& piece, const int64_t* out_strides)
      : args_(args), piece_(piece), out_strides_(out_strides), outer_(args.dimensions) {
    while (outer_ > args.dim && (size(outer_ - 1) == 1 || piece.strides[outer_ - 1] == run_)) {
      run_ *= size(--outer_);
    }
  }

  void copy(char* to, const char* from, int d = 0) const {
    const int64_t bytes = args_.bytes;
    if (d == outer_) {
      // A transposed edge_index comes one id at a time, and a constant size needs no call.
      run_* bytes == 8 ? std::memcpy(to, from, 8) : std::memcpy(to, from, run_ * bytes);
      return;
    }
    for (int64_t i = 0; i < size(d); ++i) {
      copy(to + i * out_strides_[d] * bytes, from + i * piece_.strides[d] * bytes, d + 1);
    }
  }
};

// The top bit of v | (nodes - 1 - v) is set just when v is not one of the nodes.
template <class Bits>
bool shift(char* data, int64_t count, const int64_t* first_node) {
  Bits* const ids = reinterpret_cast<Bits*>(data);
  const auto first = static_cast<Bits>(first_node[0]);
  const auto largest = static_cast<Bits>(first_node[1] - first_node[0] - 1);
  Bits bad = 0;
  for (int64_t k = 0; k < count; ++k) {
    bad |= ids[k] | (largest - ids[k]);
    ids[k] += first;
  }
  return bad >> (8 * sizeof(Bits) - 1) == 0;
}

}  // namespace

bool run(const ConcatenateArgs& args, int threads) {
  int64_t strides[kMostDimensions], total = 1;
  for (int d = args.dimensions; d-- > 0;) strides[d] = total, total *= args.shape[d];
  if (total == 0) return true;
  prefer_huge_pages(args.out, total * args.bytes);
  const int64_t inner = strides[args.dim], row_length = args.shape[args.dim] * inner;
  const auto shift_ids = args.bytes == 8 ? shift<uint64_t> : shift<uint32_t>;

  constexpr int64_t kGrain = 1 << 19, kAhead = 3, kAheadBytes = 1024;
  const int64_t slice_bytes = total / args.shape[args.dim] * args.bytes;
  std::atomic<bool> in_range{true};
  const auto join = [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      if (g + kAhead < end) {
        const Piece& next = args.pieces[g + kAhead];
        const int64_t bytes = std::min(next.length * slice_bytes, kAheadBytes);
        for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(next.data + at);
      }
      const Piece& piece = args.pieces[g];
      if (piece.length == 0) continue;
      char* const to = args.out + args.starts[g] * inner * args.bytes;
      Copier(args, piece, strides).copy(to, piece.data);
      for (int64_t row = 0; args.first_nodes[0] && row * row_length < total; ++row) {
        const int64_t* first_nodes = args.first_nodes[row == 1 && args.first_nodes[1]];
        if (!shift_ids(to + row * row_length * args.bytes, piece.length * inner, first_nodes + g)) {
          in_range = false;
        }
      }
    }
  };
  parallel_ranges(args.count, threads_for(total * args.bytes, kGrain, threads), threads, join);
  return in_range;
}

}  // namespace gcn::cpu
