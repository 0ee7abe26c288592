// Attention in one pass, compiled once for each instruction set.
//
// One thread owns a row. For a batch of edges it finds the scores, their softmax and the weighted
// sums. The forward pass stores nothing for an edge, so the pass over the sources works the weights
// out again. That one leaves each score's gradient in per_edge, for the targets to sum.
#include "softmax.h"

namespace gcn::cpu {
namespace {

template <class S, int W>
class AttentionKernel {
  const Attention& args_;
  Space& space_;
  const int64_t heads_;
  const bool is_gat_;
  const Dtype key_type_;             // of target, source and edge
  const Heads<S, W> values_, keys_;  // under kGat, the keys are one head of `heads` numbers
  const S slope_, scale_;
  const Reader<S, W> target_, source_, value_, edge_;
  S *const scores_, *const keys_with_edges_, *const values_with_edges_;

  // The rows of each edge of a batch. Edge features have been added.
  struct Inputs {
    Operand<S> target, source, value;
  };

  template <class Body>
  GCN_INLINE void each_number(const Batch& batch, const Body& body) const {
    for_numbers<S, W>(batch.edges, heads_, body);
  }

  Operand<S> sum_of(int count, Operand<S> left, Operand<S> right, S* to) const {
    const int64_t width = keys_.width;
    for (int64_t k = 0; k < count; ++k) {
      for_lanes<S, W>(width, [a = left[k], b = right[k], sum = to + k * width](auto v, int64_t c) {
        v.store(sum + c, v.load(a + c) + v.load(b + c));
      });
    }
    return {to, width};
  }

  Inputs read(const Batch& batch, bool by_source, bool with_values = true) const {
    Inputs in = {target_.at_end(batch, by_source), source_.at_end(batch, !by_source), {}};
    if (with_values) in.value = value_.at_end(batch, !by_source);
    if (!edge_) return in;
    edge_.fetch(batch.edge, batch.edges);
    const Operand<S> edge = edge_.at(batch.edge, batch.edges);
    in.source = sum_of(batch.edges, in.source, edge, keys_with_edges_);
    if (with_values && args_.score == Score::kDot)
      in.value = sum_of(batch.edges, in.value, edge, values_with_edges_);
    return in;
  }

  // Fills scores_.
  void score(const Batch& batch, const Inputs in, bool by_source) const {
    const Operand<S> far = by_source ? in.target : in.source,
                     near = by_source ? in.source : in.target;
    S* const scores = scores_;
    const S slope = slope_, scale = scale_, *att = static_cast<const S*>(args_.att);
    const auto activated = [=](auto v, const S* a, const S* b) {
      const auto sum = v.load(a) + v.load(b);
      return v.if_positive(sum, sum, sum * slope);
    };
    if (is_gat_) {
      each_number(batch, [=](auto v, int64_t k, int64_t n, int64_t h) {
        v.store(scores + n, activated(v, in.source[k] + h, in.target[k] + h));
      });
    } else if (att) {
      keys_.dots(batch.edges, far, scores, [=](int64_t k) {
        return [=, a = in.source[k], b = in.target[k]](auto v, int64_t c, auto sum) {
          return v.fma(v.load(att + c), activated(v, a + c, b + c), sum);
        };
      });
    } else {
      keys_.dots(batch.edges, far, near, scores);
      for_lanes<S, W>(batch.edges * heads_,
                      [=](auto v, int64_t n) { v.store(scores + n, v.load(scores + n) * scale); });
    }
  }

  void drop(const Batch& batch, S* weights) const {
    if (!args_.keep) return;
    const auto scale = static_cast<S>(args_.keep_scale);
    const auto* keep = reinterpret_cast<const uint8_t*>(args_.keep);
    each_number(batch,
                [=, edge = batch.edge, heads = heads_](auto v, int64_t k, int64_t n, int64_t h) {
                  v.store(weights + n,
                          v.load(weights + n) * (v.load_bytes(keep + edge[k] * heads + h) * scale));
                });
  }

  // Gives each run's own key what it gets from the scores' gradients, `changes`. Under kGat, those
  // have been through the leaky ReLU. With kWithAtt, `of_att` gets each run's part of att's.
  template <bool kWithAtt>
  void sum_changes(const Batch& batch, const Inputs in, bool by_source, const S* changes,
                   const Writer<S, W>& to, S* of_att = nullptr) const {
    const S slope = slope_, *att = static_cast<const S*>(args_.att);
    const int64_t heads = heads_, width = keys_.width;
    if (is_gat_) {
      keys_.template fold<1>(
          batch, {},
          [=](int64_t k) {
            return [from = changes + k * heads](auto v, int64_t, int64_t c, auto* sum) {
              *sum += v.load(from + c);
            };
          },
          [&](int r) {
            return [out = to.place(batch, r)](auto v, int64_t, int64_t c, auto* sum) {
              v.store(out + c, *sum);
            };
          });
    } else if (att) {
      keys_.template fold<1 + kWithAtt>(
          batch, by_source ? Operand<S>{} : in.source,
          [=](int64_t k) {
            return [=, a = in.source[k], b = in.target[k], change = changes + k * heads](
                       auto v, int64_t h, int64_t c, auto* sum) {
              const auto input = v.load(a + c) + v.load(b + c), d = v.splat(change[h]);
              const auto through = v.if_positive(input, d, d * slope);
              sum[0] += through;
              if constexpr (kWithAtt) sum[1] = v.fma(through, input, sum[1]);
            };
          },
          [=, &batch, &to](int r) {
            return [=, out = to.place(batch, r)](auto v, int64_t, int64_t c, auto* sum) {
              v.store(out + c, sum[0] * v.load(att + c));
              if constexpr (kWithAtt) v.store(of_att + r * width + c, sum[1]);
            };
          });
    } else {
      keys_.add_weighted(batch, changes, by_source ? in.target : in.source, !by_source, to);
    }
    to.finish(batch);
  }

  void write_edge_gradients(void* d_edge, const Batch& batch, const Inputs& in, Operand<S> grads,
                            const S* changes, S* to) const {
    const S *att = static_cast<const S*>(args_.att), slope = slope_;
    for (int k = 0; k < batch.edges; ++k) {
      const S *target = in.target[k], *source = in.source[k], *grad = grads[k];
      const S *change = changes + k * heads_, *weight = scores_ + k * heads_;
      if (!is_gat_) {
        keys_.for_columns([=](auto v, int64_t h, int64_t c) {
          if (!att)
            return v.store(to + c, v.load(target + c) * change[h] + v.load(grad + c) * weight[h]);
          const auto through = v.load(att + c) * change[h];
          v.store(to + c,
                  v.if_positive(v.load(source + c) + v.load(target + c), through, through * slope));
        });
      }
      write_row<S, W>(key_type_, d_edge, batch.edge[k], keys_.width, is_gat_ ? change : to);
    }
  }

  void find_deltas(const AttentionBackwardArgs& args, const Share& share) const {
    const Reader<S, W> grad(args.grad, args.dtype, args.width, space_);
    const Reader<S, W> out(args.out, args.dtype, args.width, space_);
    uint32_t rows[Batch::kRoom];
    for (int64_t first = share.first; first < share.last; first += space_.batch) {
      const auto count = static_cast<int>(lesser<int64_t>(space_.batch, share.last - first));
      for (int k = 0; k < count + kBatchAhead; ++k) rows[k] = static_cast<uint32_t>(first + k);
      values_.dots(count, grad.at(rows, count), out.at(rows, count),
                   static_cast<S*>(args.delta) + first * heads_);
    }
  }

  void pass_over_sources(const AttentionBackwardArgs& args, const Share& share) const {
    const Reader<S, W> grad(args.grad, args.dtype, args.width, space_);
    const Writer<S, W> d_source(args.d_source, key_type_, keys_.width, space_);
    const Writer<S, W> d_value(args.d_value, args.dtype, args.width, space_);
    S *const scores = scores_, *const changes = space_.rows<S>(heads_);
    S *const spare = space_.take<S>(args.width), *const kept = static_cast<S*>(args.per_edge);
    const S *statistics = static_cast<const S*>(args.statistics), slope = slope_, scale = scale_;
    const S *deltas = static_cast<const S*>(args.delta),
            *extra = static_cast<const S*>(args.d_scores);
    const int64_t heads = heads_;
    for_batches<S, W>(args.csr, share, args.loops, space_.batch, [&](const Batch& batch) {
      const uint32_t *node = batch.node, *edge = batch.edge;
      const Inputs in = read(batch, true);
      const Operand<S> grads = grad.at_end(batch, true);
      values_.dots(batch.edges, grads, in.value, changes, [=](int64_t k) {
        prefetch<1>(statistics + 2 * heads * node[k], 0), prefetch<1>(deltas + heads * node[k], 0);
        prefetch<1, true>(kept + heads * edge[k], 0), prefetch<1>(in.target[k], 0);
      });
      score(batch, in, true);
      each_number(batch, [=](auto v, int64_t k, int64_t n, int64_t h) {
        const auto below = v.load(scores + n) - v.load(statistics + 2 * heads * node[k] + h);
        v.store(scores + n, v.smaller(v.splat(0), below));
      });
      exponentiate<S, W>(batch.edges * heads, scores);
      drop(batch, changes);
      // Now `scores` become the weights, and `changes` the gradients of the scores.
      each_number(batch, [=, is_gat = is_gat_](auto v, int64_t k, int64_t n, int64_t h) {
        const auto weight =
            v.load(scores + n) * v.load(statistics + 2 * heads * node[k] + heads + h);
        auto change = weight * (v.load(changes + n) - v.load(deltas + node[k] * heads + h));
        if (extra) change += v.load(extra + edge[k] * heads + h);
        change = is_gat ? v.if_positive(v.load(in.source[k] + h) + v.load(in.target[k] + h), change,
                                        change * slope)
                        : change * scale;
        v.store(scores + n, weight), v.store(changes + n, change);
        v.store(kept + edge[k] * heads + h, change);
      });
      drop(batch, scores);
      values_.add_weighted(batch, scores, grads, false, d_value), d_value.finish(batch);
      sum_changes<false>(batch, in, true, changes, d_source);
      if (args.d_edge) write_edge_gradients(args.d_edge, batch, in, grads, changes, spare);
    });
  }

  void pass_over_targets(const AttentionBackwardArgs& args, const Share& share) const {
    const Writer<S, W> d_target(args.d_target, key_type_, keys_.width, space_);
    const S* kept = static_cast<const S*>(args.per_edge);
    S *const changes = scores_, *const of_att = space_.rows<S>(args.width);
    const int64_t heads = heads_, width = args.width;
    for_batches<S, W>(args.csr, share, args.loops, space_.batch, [&](const Batch& batch) {
      each_number(batch, [=, edge = batch.edge](auto v, int64_t k, int64_t n, int64_t h) {
        v.store(changes + n, v.load(kept + edge[k] * heads + h));
      });
      const Inputs in = is_gat_ ? Inputs{} : read(batch, false, false);
      if (!args.d_att) return sum_changes<false>(batch, in, false, changes, d_target);
      sum_changes<true>(batch, in, false, changes, d_target, of_att);
      for (int r = 0; r < batch.runs; ++r) {
        const Run& run = batch.list[r];
        S* to = static_cast<S*>(args.d_att) + run.row / kAttRows * width;
        const bool starts = run.row % kAttRows == 0 && run.is_first;
        for_lanes<S, W>(width, [=, from = of_att + r * width](auto v, int64_t c) {
          v.store(to + c, starts ? v.load(from + c) : v.load(to + c) + v.load(from + c));
        });
      }
    });
  }

 public:
  AttentionKernel(const Attention& args, Space& space)
      : args_(args),
        space_(space),
        heads_(args.heads),
        is_gat_(args.score == Score::kGat),
        key_type_(is_gat_ ? sum_type(args.dtype) : args.dtype),
        values_(args.heads, args.width),
        keys_(is_gat_ ? Heads<S, W>(1, args.heads) : values_),
        slope_(static_cast<S>(args.slope)),
        scale_(args.score == Score::kDot ? 1 / __builtin_sqrt(values_.channels) : 1),
        target_(args.target, key_type_, keys_.width, space),
        source_(args.source, key_type_, keys_.width, space),
        value_(args.value, args.dtype, args.width, space),
        edge_(args.edge, key_type_, keys_.width, space),
        scores_(space.rows<S>(heads_)),
        keys_with_edges_(edge_ ? space.rows<S>(keys_.width) : nullptr),
        values_with_edges_(edge_ ? space.rows<S>(keys_.width) : nullptr) {}

  void run(const AttentionArgs& args, const Share& share) const {
    const RunSoftmax<S, W> softmax(heads_, space_);
    const Writer<S, W> out(args.out, args.dtype, args.width, space_);
    S *const scores = scores_, *const all_scores = static_cast<S*>(args.scores);
    const int64_t heads = heads_;
    const auto write_statistics = [&](int64_t row, const S* peak, const S* factor) {
      for_lanes<S, W>(
          heads, [=, to = static_cast<S*>(args.statistics) + 2 * row * heads](auto v, int64_t h) {
            v.store(to + h, v.load(peak + h)), v.store(to + heads + h, v.load(factor + h));
          });
    };
    for_batches<S, W>(args.csr, share, args.loops, space_.batch, [&](const Batch& batch) {
      const Inputs in = read(batch, false);
      score(batch, in, false);
      if (all_scores) {
        each_number(batch, [=, edge = batch.edge](auto v, int64_t k, int64_t n, int64_t h) {
          v.store(all_scores + edge[k] * heads + h, v.load(scores + n));
        });
      }
      softmax.weigh(batch, scores), drop(batch, scores);
      values_.add_weighted(batch, scores, in.value, args.source.data != args.value.data, out,
                           softmax.share);
      out.finish(batch, [&](int r, S* carried, const S* later) {
        const Run& run = batch.list[r];
        softmax.carry(batch, r);
        if (run.is_first) return;
        values_.for_columns([&](auto v, int64_t h, int64_t c) {
          const auto sum = v.load(carried + c) * softmax.shrink[h] +
                           v.load(later + c) * softmax.shrink[heads + h];
          v.store(carried + c, run.is_last ? sum * softmax.row_total[h] : sum);
        });
        if (run.is_last) write_statistics(run.row, softmax.row_peak, softmax.row_total);
      });
      for (int r = 0; r < batch.runs; ++r) {
        if (batch.list[r].is_whole())
          write_statistics(batch.list[r].row, softmax.peak + r * heads, softmax.share + r * heads);
      }
    });
  }

  void run(const AttentionBackwardArgs& args, const Share& share) const {
    if (args.pass == Pass::kDeltas) return find_deltas(args, share);
    args.pass == Pass::kSources ? pass_over_sources(args, share) : pass_over_targets(args, share);
  }
};

}  // namespace

GCN_SHARE_KERNEL(AttentionKernel, AttentionArgs);
GCN_SHARE_KERNEL(AttentionKernel, AttentionBackwardArgs);

}  // namespace gcn::cpu
