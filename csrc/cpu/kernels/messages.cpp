// Messages with a weight for each head or with edge features, and their sum, max or min; compiled
// once for each instruction set. One thread owns a row, so the thread count changes no bit.
#include "heads.h"

namespace gcn::cpu {
namespace {

template <class S, int W>
class MessageKernel {
  const Messages& args_;
  Space& space_;
  const Heads<S, W> heads_;
  const Reader<S, W> x_, edge_;
  S *const weights_, *const spare_;
  S numbers_[kMaxBatch];  // each edge's own, if the first of some tied messages wins

  Reader<S, W> reader(Rows rows) const { return {rows, args_.dtype, args_.width, space_}; }
  Writer<S, W> writer(void* out, Dtype dtype) const { return {out, dtype, args_.width, space_}; }

  // Fills weights_ and numbers_, and gives each message before its weight.
  Operand<S> messages(const uint32_t* edge, int count, Operand<S> x) {
    const int64_t heads = heads_.heads, width = args_.width;
    if (const S* weight = static_cast<const S*>(args_.weight)) {
      for_numbers<S, W>(count, heads, [=, to = weights_](auto v, int64_t k, int64_t n, int64_t h) {
        v.store(to + n, v.load(weight + edge[k] * heads + h));
      });
    }
    for (int k = 0; args_.first_wins && k < count; ++k) numbers_[k] = static_cast<S>(edge[k]);
    if (!edge_) return x;
    edge_.fetch(edge, count), x_.fetch(x.index, x.data == args_.x.data ? count : 0);
    const Operand<S> features = edge_.at(edge, count);
    for (int64_t k = 0; k < count; ++k) {
      for_lanes<S, W>(width,
                      [a = x[k], b = features[k], to = spare_ + k * width](auto v, int64_t c) {
                        v.store(to + c, v.relu(v.load(a + c) + v.load(b + c)));
                      });
    }
    return {spare_, width};
  }

  // With a weight for each column, a vector covers several heads.
  void add_by_column(const Batch& batch, Operand<S> rows, const Writer<S, W>& to) const {
    const int64_t width = args_.width;
    for (int r = 0; r < batch.runs; ++r) {
      for_lanes<S, W>(width, [&, run = batch.list[r], out = to.place(batch, r)](auto v, int64_t c) {
        auto sum = v.splat(0);
        for (int64_t k = run.begin; k < run.end; ++k) {
          rows.fetch(k, c);
          sum = v.fma(v.load(weights_ + k * width + c), v.load(rows[k] + c), sum);
        }
        v.store(out + c, sum);
      });
    }
  }

  // Brings the largest message and its ties up to date. `step` is what an equal one adds to those.
  template <class Vec>
  static GCN_INLINE void keep_largest(Vec& best, Vec& ties, Vec message, Vec mark, Vec step) {
    const Vec kept = message > best ? message : best, count = message == best ? ties + step : ties;
    ties = message > best ? mark : count;
    best = message == message ? kept : message;  // a NaN then stays
  }

  // The smallest message is the largest once they are negated.
  void find_extremes(const ReduceArgs& args, const Batch& batch, Operand<S> rows, S* bests,
                     S* ties) {
    const S sign = args.reduce == Reduce::kMin ? -1 : 1, step = args.first_wins ? 0 : 1;
    const int64_t heads = heads_.heads, width = args.width;
    heads_.template fold<2>(
        batch, rows,
        [=, weights = weights_, marks = numbers_](int64_t k) {
          return [=, row = rows[k], weight = weights + k * heads, mark = marks[k]](
                     auto v, int64_t h, int64_t c, auto* state) {
            keep_largest(state[0], state[1], v.load(row + c) * (weight[h] * sign), v.splat(mark),
                         v.splat(step));
          };
        },
        [=](int r) {
          return [=](auto v, int64_t, int64_t c, auto* state) {
            v.store(bests + r * width + c, state[0]), v.store(ties + r * width + c, state[1]);
          };
        },
        -__builtin_inf());
  }

  void write_extremes(const ReduceArgs& args, int64_t row, S* best, const S* ties) const {
    const Csr& csr = args.csr;
    S* const to = static_cast<S*>(args.ties) + row * args.width;
    const int32_t k = csr.rowptr[row];
    const bool is_empty = k == csr.rowptr[row + 1], first_wins = args.first_wins;
    const S sign = args.reduce == Reduce::kMin ? -1 : 1;
    const auto first = static_cast<S>(is_empty ? -1 : csr.order ? csr.order[k] : k);
    for_lanes<S, W>(args.width, [=](auto v, int64_t c) {
      const auto largest = v.load(best + c), count = v.load(ties + c);
      const auto value = is_empty ? v.splat(0) : largest * sign;
      v.store(best + c, value);
      if (first_wins)
        return v.store(to + c, largest == -S(__builtin_inf()) ? v.splat(first) : count);
      // In PyG, the zero that the output starts from is one more tie.
      v.store(to + c, value == 0 ? count + 1 : count);
    });
    write_row<S, W>(args.dtype, args.out, row, args.width, best);
  }

 public:
  MessageKernel(const Messages& args, Space& space)
      : args_(args),
        space_(space),
        heads_(args.heads, args.width),
        x_(reader(args.x)),
        edge_(reader(args.edge)),
        weights_(space.rows<S>(args.heads)),
        spare_(space.rows<S>(args.width)) {
    for (int64_t n = 0; n < space.batch * heads_.heads; ++n) weights_[n] = 1;
    for (S& number : numbers_) number = 1;
  }

  void run(const ReduceArgs& args, const Share& share) {
    const int64_t width = args.width;
    const Writer<S, W> out = writer(args.out, args.dtype);
    S *const bests = space_.rows<S>(width), *const ties = space_.rows<S>(width);
    S *const row_best = space_.take<S>(width), *const row_ties = space_.take<S>(width);
    for_batches<S, W>(args.csr, share, -1, space_.batch, [&](const Batch& batch) {
      const Operand<S> rows = messages(batch.edge, batch.edges, x_.at_end(batch, true));
      if (args.reduce == Reduce::kSum) {
        heads_.channels == 1 ? add_by_column(batch, rows, out)
                             : heads_.add_weighted(batch, weights_, rows, true, out);
        return out.finish(batch);
      }
      find_extremes(args, batch, rows, bests, ties);
      for (int r = 0; r < batch.runs; ++r) {
        const Run& run = batch.list[r];
        S *const best = bests + r * width, *const count = ties + r * width;
        if (run.is_whole()) {
          write_extremes(args, run.row, best, count);
          continue;
        }
        for_lanes<S, W>(width, [&](auto v, int64_t c) {
          auto largest = v.load(best + c), equal = v.load(count + c);
          if (!run.is_first) {
            const auto later = largest, more = equal;
            largest = v.load(row_best + c), equal = v.load(row_ties + c);
            keep_largest(largest, equal, later, more, args.first_wins ? v.splat(0) : more);
          }
          v.store(row_best + c, largest), v.store(row_ties + c, equal);
        });
        if (run.is_last) write_extremes(args, run.row, row_best, row_ties);
      }
    });
  }

  void run(const ReduceBackwardArgs& args, const Share& share) {
    const Reader<S, W> grad = reader(args.grad), result = reader(args.result);
    const Reader<S, W> d_edge = reader({args.d_edge, args.width});  // only to prefetch
    const Writer<S, W> d_x = writer(args.d_x, args.dtype);
    const int64_t heads = heads_.heads, width = args.width;
    const bool is_sum = args.reduce == Reduce::kSum, has_relu = bool(edge_),
               by_number = args.first_wins;
    // The gradient of each edge's features goes straight to d_edge, unless it must be rounded.
    const bool rounds = args.d_edge && size_of(args.dtype) != sizeof(S);
    S* const passed = rounds ? space_.rows<S>(width) : static_cast<S*>(args.d_edge);
    for_batches<S, W>(args.csr, share, -1, space_.batch, [&](const Batch& batch) {
      const Operand<S> rows = messages(batch.edge, batch.edges, x_.at_end(batch, false));
      const Operand<S> grads = grad.at_end(batch, true);
      const Operand<S> results = is_sum ? grads : result.at_end(batch, true);
      result.fetch(batch.node, batch.edges), d_edge.fetch(batch.edge, batch.edges);
      const uint32_t* places = rounds ? kCounting.values : batch.edge;
      heads_.template fold<1>(
          batch, grads,
          [=, weights = weights_, numbers = numbers_](int64_t k) {
            return [=, row = rows[k], from = grads[k], reached = results[k],
                    weight = weights + k * heads, number = numbers[k],
                    to = passed ? passed + places[k] * width : nullptr](auto v, int64_t h,
                                                                        int64_t c, auto* sum) {
              const auto unweighted = v.load(row + c), none = v.splat(0);
              auto through = v.load(from + c) * weight[h];
              if (!is_sum) {
                const auto mark = by_number ? v.splat(number) : unweighted * weight[h];
                through = mark == v.load(reached + c) ? through : none;
              }
              if (has_relu) through = unweighted <= 0 ? none : through;
              if (to) v.store(to + c, through);
              *sum += through;
            };
          },
          [&](int r) {
            return [out = d_x.place(batch, r)](auto v, int64_t, int64_t c, auto* sum) {
              v.store(out + c, *sum);
            };
          });
      d_x.finish(batch);
      for (int k = 0; rounds && k < batch.edges; ++k)
        write_row<S, W>(args.dtype, args.d_edge, batch.edge[k], width, passed + k * width);
    });
  }

  void run(const HeadDotsArgs& args, const Share& share) {
    const Reader<S, W> grad = reader(args.grad), result = reader(args.result);
    const int64_t heads = heads_.heads, width = args.width;
    uint32_t edges[Batch::kRoom], source[Batch::kRoom], target[Batch::kRoom];
    for (int64_t first = share.first; first < share.last; first += space_.batch) {
      const auto count = static_cast<int>(lesser<int64_t>(space_.batch, share.last - first));
      for (int k = 0; k < count + kBatchAhead; ++k) {
        const int64_t edge = edges[k] = static_cast<uint32_t>(lesser(first + k, args.edges - 1));
        source[k] = args.source[edge], target[k] = args.target[edge];
      }
      result.fetch(target, count);
      Operand<S> rows = messages(edges, count, x_.at(source, count));
      if (args.reduce != Reduce::kSum) {
        const Operand<S> results = result.at(target, count);
        for (int64_t k = 0; k < count; ++k) {
          heads_.for_columns(
              [&, from = rows[k], reached = results[k]](auto v, int64_t h, int64_t c) {
                const auto row = v.load(from + c);
                const auto mark =
                    args.first_wins ? v.splat(numbers_[k]) : row * weights_[k * heads + h];
                v.store(spare_ + k * width + c, mark == v.load(reached + c) ? row : v.splat(0));
              });
        }
        rows = {spare_, width};
      }
      const Operand<S> grads = grad.at(target, count);
      S* const out = static_cast<S*>(args.out) + first * heads;
      if (heads_.channels > 1) {
        heads_.dots(count, rows, grads, out, [=](int64_t k) { grads.fetch(k, 0); });
        continue;
      }
      for (int64_t k = 0; k < count; ++k) {
        for_lanes<S, W>(width, [&, a = rows[k], b = grads[k]](auto v, int64_t c) {
          rows.fetch(k, c), grads.fetch(k, c);
          v.store(out + k * width + c, v.load(a + c) * v.load(b + c));
        });
      }
    }
  }
};

}  // namespace

GCN_SHARE_KERNEL(MessageKernel, ReduceArgs);
GCN_SHARE_KERNEL(MessageKernel, ReduceBackwardArgs);
GCN_SHARE_KERNEL(MessageKernel, HeadDotsArgs);

}  // namespace gcn::cpu
