// Attention in one pass, compiled once for each instruction set.
//
// One thread owns a row and takes its edges a chunk at a time: their scores, an online softmax, and
// the weighted sum. Nothing is stored for an edge, so backward works the weights out again.
#pragma once

#include "softmax_kernel.h"

namespace gcn::cpu {
namespace {

template <class S, int W>
class AttentionKernel {
  const Attention& args_;
  Space& space_;
  const Heads<S, W> heads_;
  const bool is_gat_;
  const Dtype key_type_;  // these two of target, source and edge
  const int64_t key_width_;
  const S slope_, scale_;
  const Reader<S, W> target_, source_, value_, edge_;
  S *const scores_, *const with_edges_, *const sums_;
  // For each edge of the chunk. Edge features have been added.
  const S *targets_[kMaxChunk], *sources_[kMaxChunk], *values_[kMaxChunk];

  // Calls body(v, k, its number's place in a chunk, head) for each edge and vector of heads.
  template <class Body>
  GCN_INLINE void for_numbers(const Chunk& chunk, const Body& body) const {
    const int padded = heads_.padded, count = chunk.count;
    for_lanes<S, W>(args_.heads, [&](auto v, int64_t h) {
      for (int k = 0; k < count; ++k) body(v, k, k * padded + h, h);
    });
  }

  template <class V>
  GCN_INLINE auto dropout(V v, int64_t edge, int64_t head) const {
    const bool* keep = args_.keep + edge * args_.heads + head;
    const auto scale = static_cast<S>(args_.keep_scale);
    if constexpr (v.kSize == 1) {
      return *keep ? scale : 0;
    } else {
      Vector<int8_t, v.kSize> bytes;
      __builtin_memcpy(&bytes, keep, sizeof bytes);
      return __builtin_convertvector(bytes, decltype(v.splat(0) < 0)) != 0 ? v.splat(scale)
                                                                           : v.splat(0);
    }
  }

  GCN_INLINE void fetch(bool by_source, int32_t node, int64_t edge) const {
    if (by_source) {
      target_.fetch(node);
    } else {
      if (args_.source.data != args_.value.data) source_.fetch(node);
      value_.fetch(node);
    }
    edge_.fetch(edge);
    if (args_.keep) prefetch<1>(args_.keep, edge * args_.heads);
  }

  // Fills the three arrays of rows.
  GCN_INLINE void read(const Chunk& chunk, bool by_source, int64_t row) {
    target_.read(chunk, by_source, row, targets_);
    source_.read(chunk, !by_source, row, sources_);
    value_.read(chunk, !by_source, row, values_);
    for (int k = 0; edge_ && k < chunk.count; ++k) {
      const S* edge = edge_(chunk.edge[k]);
      const auto add = [&](const S* from, S* to) {
        for_lanes<S, W>(key_width_, [=](auto v, int64_t c) {
          v.store(to + c, v.load(from + c) + v.load(edge + c));
        });
        return to;
      };
      sources_[k] = add(sources_[k], with_edges_ + 2 * k * key_width_);
      if (args_.score == Score::kDot)
        values_[k] = add(values_[k], with_edges_ + (2 * k + 1) * key_width_);
    }
  }

  // Fills them, and scores_.
  void score(const Chunk& chunk, bool by_source, int64_t row) {
    read(chunk, by_source, row);
    const S *const *targets = targets_, *const *sources = sources_, slope = slope_;
    const auto activated = [=](auto v, int64_t k, int64_t c) {
      const auto sum = v.load(sources[k] + c) + v.load(targets[k] + c);
      return sum > 0 ? sum : sum * slope;
    };
    S* const scores = scores_;
    if (is_gat_) {
      for_numbers(chunk, [=](auto v, int k, int64_t n, int64_t h) {
        v.store(scores + n, activated(v, k, h));
      });
    } else if (args_.score == Score::kGatV2) {
      const S* att = static_cast<const S*>(args_.att);
      heads_.dots(chunk.count, scores, [=](auto v, int64_t k, int64_t c, auto sum) {
        return v.fma(v.load(att + c), activated(v, k, c), sum);
      });
    } else {
      using V = Simd<S, W>;
      heads_.dots(chunk.count, targets, sources, scores);
      for (int n = 0; n < chunk.count * heads_.padded; n += W)
        V::store(scores + n, V::load(scores + n) * scale_);
    }
  }

  // Adds what the scores' gradients give to the row's own key, to `sums`; and under kGatV2, what
  // they give to att, after those.
  void add_key_gradient(const Chunk& chunk, bool by_source, S* d_scores, S* sums) const {
    const S *const *targets = targets_, *const *sources = sources_, slope = slope_;
    if (is_gat_) {
      for_numbers(chunk, [=](auto v, int k, int64_t n, int64_t h) {
        const auto d = v.load(d_scores + n);
        const auto through = v.load(sources[k] + h) + v.load(targets[k] + h) > 0 ? d : d * slope;
        v.store(d_scores + n, through), v.store(sums + h, v.load(sums + h) + through);
      });
    } else if (args_.score == Score::kGatV2) {
      heads_.template fold<2>(chunk.count, sums,
                              [=](auto v, int64_t k, int64_t n, int64_t c, auto* sum) {
                                const auto input = v.load(sources[k] + c) + v.load(targets[k] + c),
                                           d = v.splat(d_scores[n]);
                                const auto through = input > 0 ? d : d * slope;
                                sum[0] += through, sum[1] = v.fma(through, input, sum[1]);
                              });
    } else {
      heads_.add_weighted(chunk.count, d_scores, by_source ? targets : sources, sums);
    }
  }

  // The same for a target, from the gradients that the pass over the sources has left.
  void add_kept(const Chunk& chunk, int64_t row, const S* kept, S* d_scores, S* sums) {
    const int64_t heads = args_.heads;
    if (is_gat_) {  // they have been through the leaky ReLU
      return for_lanes<S, W>(heads, [&](auto v, int64_t h) {
        auto sum = v.splat(0);
        for (int k = 0; k < chunk.count; ++k) sum += v.load(kept + chunk.edge[k] * heads + h);
        v.store(sums + h, v.load(sums + h) + sum);
      });
    }
    for_numbers(chunk, [&](auto v, int k, int64_t n, int64_t h) {
      v.store(d_scores + n, v.load(kept + chunk.edge[k] * heads + h));
    });
    read(chunk, false, row), add_key_gradient(chunk, false, d_scores, sums);
  }

  void write_edge_gradients(const AttentionBackwardArgs& args, const Chunk& chunk,
                            const S* d_scores, const S* grad, S* to) const {
    const S *att = static_cast<const S*>(args.att), slope = slope_;
    for (int k = 0; k < chunk.count; ++k) {
      const S *target = targets_[k], *source = sources_[k], *numbers = d_scores + k * heads_.padded;
      for (int h = 0; !is_gat_ && h < args.heads; ++h) {
        const S d = numbers[h], weight = scores_[k * heads_.padded + h];
        const auto gradient = [&](auto v, int64_t c) {
          if (!att) return v.store(to + c, v.load(target + c) * d + v.load(grad + c) * weight);
          const auto through = v.load(att + c) * d;
          v.store(to + c, v.load(source + c) + v.load(target + c) > 0 ? through : through * slope);
        };
        for_lanes<S, W>((h + 1) * heads_.channels, gradient, h * heads_.channels);
      }
      write_row<S, W>(key_type_, args.d_edge, chunk.edge[k], key_width_, is_gat_ ? numbers : to);
    }
  }

 public:
  AttentionKernel(const Attention& args, Space& space)
      : args_(args),
        space_(space),
        heads_(args.heads, args.width, space),
        is_gat_(args.score == Score::kGat),
        key_type_(is_gat_ ? sum_type(args.dtype) : args.dtype),
        key_width_(is_gat_ ? args.heads : args.width),
        slope_(static_cast<S>(args.slope)),
        scale_(args.score == Score::kDot ? 1 / __builtin_sqrt(heads_.channels) : 1),
        target_(args.target, key_type_, key_width_, heads_.chunk, space),
        source_(args.source, key_type_, key_width_, heads_.chunk, space),
        value_(args.value, args.dtype, args.width, heads_.chunk, space),
        edge_(args.edge, key_type_, key_width_, 1, space),
        scores_(heads_.numbers(space)),
        with_edges_(space.take<S>(2 * heads_.chunk * key_width_)),
        sums_(space.take<S>(heads_.sum_size())) {}

  void run(const AttentionArgs& args, const Share& share) {
    OnlineSoftmax<S, W> softmax(heads_.padded, space_);
    S *const scores = scores_, *const all_scores = static_cast<S*>(args.scores);
    const int heads = args.heads;
    const auto ahead = [&](int32_t node, int64_t edge) { fetch(false, node, edge); };
    for (int64_t row = share.first; row < share.last; ++row) {
      softmax.start(), heads_.fill(sums_, 0);
      bool is_first = true;
      for_chunks(args.csr, row, args.loops, heads_.chunk, ahead, [&](const Chunk& chunk) {
        score(chunk, false, row);
        if (all_scores) {
          for_numbers(chunk, [&](auto v, int k, int64_t n, int64_t h) {
            v.store(all_scores + chunk.edge[k] * heads + h, v.load(scores + n));
          });
        }
        softmax.add(chunk.count, scores);
        if (args.keep) {
          for_numbers(chunk, [&](auto v, int k, int64_t n, int64_t h) {
            v.store(scores + n, v.load(scores + n) * dropout(v, chunk.edge[k], h));
          });
        }
        if (!is_first) heads_.scale(sums_, softmax.shrink);
        heads_.add_weighted(chunk.count, scores, values_, sums_), is_first = false;
      });
      softmax.finish(), heads_.scale(sums_, softmax.total);
      write_row<S, W>(args.dtype, args.out, row, args.width, heads_.as_row(sums_));
      S* const statistics = static_cast<S*>(args.statistics) + 2 * row * heads;
      for_lanes<S, W>(heads, [&](auto v, int64_t h) {
        v.store(statistics + h, v.load(softmax.peak + h)),
            v.store(statistics + heads + h, v.load(softmax.total + h));
      });
    }
  }

  void run(const AttentionBackwardArgs& args, const Share& share) {
    const Reader<S, W> grad(args.grad, args.dtype, args.width, heads_.chunk, space_),
        out(args.out, args.dtype, args.width, 1, space_);
    S *const scores = scores_, *const changes = heads_.numbers(space_),
             *const spare = space_.take<S>(args.width);
    S *const key_sums = space_.take<S>(2 * heads_.sum_size()), *const att_sums =
                                                                   key_sums + heads_.sum_size();
    S* const deltas = static_cast<S*>(args.delta);
    const S *statistics = static_cast<const S*>(args.statistics),
            *extra = static_cast<const S*>(args.d_scores);
    const S *att = static_cast<const S*>(args.att), *grads[kMaxChunk], scale = scale_;
    S* const kept = static_cast<S*>(args.kept);
    const bool by_source = args.by_source, only_sums = kept && !by_source && args.d_own;
    const int64_t heads = args.heads;
    const auto ahead = [&](int32_t node, int64_t edge) {
      if (kept) prefetch<1, true>(kept, edge * heads * sizeof(S));
      if (only_sums) return is_gat_ ? void() : (source_.fetch(node), edge_.fetch(edge));
      fetch(by_source, node, edge);
      if (by_source)
        grad.fetch(node), prefetch<1>(statistics + 2 * node * heads, 0),
            prefetch<1>(deltas + node * heads, 0);
    };

    for (int64_t row = share.first; row < share.last; ++row) {
      if (!by_source && !only_sums) {
        const S *own_grad = grad(row), *own_out = out(row);
        heads_.dots(1, &own_grad, &own_out, changes);
        for_lanes<S, W>(heads, [&](auto v, int64_t h) {
          v.store(deltas + row * heads + h, v.load(changes + h));
        });
        if (!args.d_own) continue;
      }
      if (by_source) heads_.fill(sums_, 0);
      if (att) heads_.fill(att_sums, 0);
      if (is_gat_) {
        for_lanes<S, W>(heads, [=](auto v, int64_t h) { v.store(key_sums + h, v.splat(0)); });
      } else {
        heads_.fill(key_sums, 0);
      }
      for_chunks(args.csr, row, args.loops, heads_.chunk, ahead, [&](const Chunk& chunk) {
        if (only_sums) return add_kept(chunk, row, kept, changes, key_sums);
        const auto target = [&](int k) { return by_source ? chunk.node[k] : row; };
        score(chunk, by_source, row);
        for_numbers(chunk, [&](auto v, int k, int64_t n, int64_t h) {
          v.store(scores + n, v.load(scores + n) - v.load(statistics + 2 * target(k) * heads + h));
        });
        grad.read(chunk, by_source, row, grads);
        heads_.dots(chunk.count, grads, values_, changes);
        exponentiate<S, W>(chunk.count * heads_.padded, scores);
        // Now `scores` become the weights, and `changes` the gradients of the scores.
        for_numbers(chunk, [&](auto v, int k, int64_t n, int64_t h) {
          const auto share =
              v.load(scores + n) * v.load(statistics + (2 * target(k) + 1) * heads + h);
          const auto factor = args.keep ? dropout(v, chunk.edge[k], h) : v.splat(1);
          auto change =
              share * (factor * v.load(changes + n) - v.load(deltas + target(k) * heads + h));
          if (extra) change += v.load(extra + chunk.edge[k] * heads + h);
          v.store(scores + n, share * factor), v.store(changes + n, change * scale);
        });
        add_key_gradient(chunk, by_source, changes, key_sums);
        if (kept) {
          for_numbers(chunk, [&](auto v, int k, int64_t n, int64_t h) {
            v.store(kept + chunk.edge[k] * heads + h, v.load(changes + n));
          });
        }
        if (by_source) heads_.add_weighted(chunk.count, scores, grads, sums_);
        if (args.d_edge) write_edge_gradients(args, chunk, changes, grads[0], spare);
      });

      if (!is_gat_) heads_.as_row(key_sums);
      if (att)
        for_lanes<S, W>(args.width, [&](auto v, int64_t c) {
          v.store(key_sums + c, v.load(key_sums + c) * v.load(att + c));
        });
      write_row<S, W>(key_type_, args.d_own, row, key_width_, key_sums);
      if (args.d_second) {
        write_row<S, W>(by_source ? args.dtype : sum_type(args.dtype), args.d_second, row,
                        args.width, heads_.as_row(by_source ? sums_ : att_sums));
      }
    }
  }
};

}  // namespace
}  // namespace gcn::cpu
