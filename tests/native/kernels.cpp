// Compares every CPU kernel, in each instruction set, with a plain loop in double precision. It
// needs no Python, so `make test-arm` can cross-compile it and run it under qemu.
#include <array>

#include "check.h"
#include "cpu/live_rows.h"
#include "cpu/nearest.h"
#include "cpu/relations.h"
#include "cpu/statistics.h"
#include "rows.h"

namespace gcn::test {
namespace {

void test_spmm(const Graph& g, Dtype dtype, int64_t width) {
  Array x = Array::random(dtype, g.nodes, width), out(dtype, g.nodes, width);
  Array value = Array::random(sum_type(dtype), g.edges, 1);
  Array diagonal = Array::random(sum_type(dtype), g.nodes, 1);
  Array bias = Array::random(sum_type(dtype), 1, width);
  Numbers plain(g.nodes * width), fused = plain;
  for (int64_t c = 0; c < width; ++c) {
    for (int e = 0; e < g.edges; ++e) {
      plain[g.target[e] * width + c] += x(g.source[e], c);
      fused[g.target[e] * width + c] += value[e] * x(g.source[e], c);
    }
    for (int i = 0; i < g.nodes; ++i) {
      fused[i * width + c] = std::max(fused[i * width + c] + diagonal[i] * x(i, c) + bias[c], 0.0);
    }
  }
  SpmmArgs args = {};
  args.dtype = dtype, args.csr = g.csr(), args.x = x.view(), args.width = width;
  args.out = out.data(), args.csr.order = nullptr;
  cpu::spmm(args, {}, kThreads);
  out.expect_close(plain, dtype, "spmm");
  args.csr = g.csr(), args.value = value.data(), args.diagonal = diagonal.data();
  args.bias = bias.data(), args.relu = true;
  cpu::spmm(args, {}, kThreads);
  out.expect_close(fused, dtype, "spmm with weights, a diagonal, a bias and ReLU");
}

void test_sddmm(const Graph& g, Dtype dtype, int64_t width) {
  Array a = Array::random(dtype, g.nodes, width), b = Array::random(dtype, g.nodes, width);
  Array out(sum_type(dtype), g.edges, 1);
  Numbers dots(g.edges);
  for (int e = 0; e < g.edges; ++e) {
    for (int64_t c = 0; c < width; ++c) dots[e] += a(g.target[e], c) * b(g.source[e], c);
  }
  cpu::run(SddmmArgs{dtype, g.edges, g.source.data(), g.target.data(), a.view(), b.view(), width,
                     out.data()},
           kThreads);
  out.expect_close(dots, sum_type(dtype), "sddmm");
}

// The edges are in the order of their targets, and the first third has the first of two relations.
void test_relations(const Graph& g, Dtype dtype, int64_t width) {
  constexpr int64_t kInner = 3;
  const Csr csr = g.csr();
  const int32_t start[] = {0, g.edges / 3, g.edges};
  Array x = Array::random(dtype, g.nodes, kInner), grad = Array::random(dtype, g.nodes, width);
  Array weight = Array::random(dtype, 2 * kInner, width), value = Array::random(dtype, g.edges, 1);
  Array out(dtype, g.nodes, width), outer(dtype, 2 * kInner, width);
  Numbers product(g.nodes * width), d_weight(2 * kInner * width);
  std::vector<int32_t> row(g.edges);
  for (int e = 0; e < g.edges; ++e) {
    row[e] = g.target[csr.order[e]];
    for (int64_t k = 0, first = e < start[1] ? 0 : kInner; k < kInner; ++k) {
      for (int64_t c = 0; c < width; ++c) {
        product[row[e] * width + c] += value[e] * x(csr.col[e], k) * weight(first + k, c);
        d_weight[(first + k) * width + c] += value[e] * x(csr.col[e], k) * grad(row[e], c);
      }
    }
  }
  const cpu::Walk walk = {2,          g.nodes, g.edges,      start,
                          row.data(), csr.col, value.data(), csr.rowptr};
  const cpu::BlockLayout layout = {1, kInner, width, kInner * width, 0, width, 1};
  const cpu::Dense left = {dtype, g.nodes, kInner, x.view()};
  const cpu::Dense right = {dtype, g.nodes, width, grad.view()};
  cpu::run(cpu::RelationArgs{walk, left, layout, weight.data(), out.data()}, kThreads);
  out.expect_close(product, dtype, "product over relations");
  cpu::run(cpu::RelationOuterArgs{walk, left, right, layout, outer.data()}, kThreads);
  outer.expect_close(d_weight, dtype, "gradient of the relations' weights");
}

void test_linear(Dtype dtype, int64_t width) {
  constexpr int64_t kRows = 61, kInner = 7;
  Array x = Array::random(dtype, kRows, kInner), weight = Array::random(dtype, kInner, width);
  Array bias = Array::random(dtype, 1, width), grad = Array::random(dtype, kRows, width);
  Array out(dtype, kRows, width), outer(dtype, width, kInner), sums(dtype, 1, width);
  Numbers product(kRows * width), d_weight(width * kInner), d_bias(width);
  for (int64_t i = 0; i < kRows; ++i) {
    for (int64_t c = 0; c < width; ++c) {
      double sum = bias[c];
      for (int64_t k = 0; k < kInner; ++k) {
        sum += x(i, k) * weight(k, c), d_weight[c * kInner + k] += grad(i, c) * x(i, k);
      }
      product[i * width + c] = std::max(sum, 0.0), d_bias[c] += grad(i, c);
    }
  }
  const cpu::LiveRows all(kRows);
  const cpu::Dense plain = {dtype, kRows, kInner, x.view()};
  const cpu::Weight by_row = {weight.data(), kInner, width, width, 1};
  cpu::run(cpu::LinearArgs{plain, by_row, bias.data(), {}, true, out.data()}, all, kThreads);
  cpu::run(cpu::OuterArgs{grad.view(), width, plain, outer.data(), sums.data()}, all, kThreads);
  out.expect_close(product, dtype, "linear");
  outer.expect_close(d_weight, dtype, "the weight's gradient");
  sums.expect_close(d_bias, dtype, "the bias's gradient");
}

// Multiplies each row of x by one factor, as a sparse product with `own` as its diagonal.
void scale_rows(Dtype dtype, Array& x, double factor, Array& out, Array* own = nullptr) {
  std::vector<int32_t> index(x.rows + 1);
  std::iota(index.begin(), index.end(), 0);
  Array value(sum_type(dtype), x.rows, 1);
  for (int64_t i = 0; i < x.rows; ++i) value.set(i, factor);
  const auto rows = static_cast<int32_t>(x.rows);
  SpmmArgs args = {};
  args.dtype = dtype, args.csr = {rows, rows, rows, index.data(), index.data(), nullptr};
  args.value = value.data(), args.diagonal = own ? own->data() : nullptr;
  args.x = x.view(), args.width = x.width, args.out = out.data();
  cpu::spmm(args, {}, kThreads);
}

void test_every_16_bit_number(Dtype dtype, int64_t width) {
  Array x(dtype, 65536 / width, width), out = x, expected = x;
  std::iota(static_cast<uint16_t*>(x.data()), static_cast<uint16_t*>(x.data()) + 65536, 0);
  // These land on ties, beside them, among the subnormals and beyond the largest number.
  for (const float factor : {1.0f, 1.5f, 1.0009765625f, 0.3f, 0x1p-9f}) {
    scale_rows(dtype, x, factor, out);
    int64_t wrong = 0;
    for (int64_t i = 0; i < 65536; ++i) {
      expected.set(i, static_cast<float>(x[i]) * factor);
      wrong += std::isnan(x[i]) ? !std::isnan(out[i]) : out[i] != expected[i];
    }
    expect(wrong == 0, "rounding a product with " + std::to_string(factor));
  }
}

// With a = 1 + step, a * a - a * 1 is step + step^2. A product that is rounded first loses step^2.
void test_multiply_add(Dtype dtype, int64_t width, bool is_fused) {
  const double step = dtype == Dtype::kFloat32 ? 0x1p-13 : 0x1p-28;
  Array x(dtype, 1, width), out = x, diagonal(dtype, 1, 1);
  for (int64_t c = 0; c < width; ++c) x.set(c, 1 + step);
  diagonal.set(0, 1 + step);
  scale_rows(dtype, x, -1, out, &diagonal);
  for (int64_t c = 0; c < width; ++c) expect(out[c] == step + is_fused * step * step, "fusing");
}

std::array<uint32_t, 4> philox(uint32_t counter, uint64_t key) {
  std::array<uint32_t, 4> c = {counter, 0, 0, 0};
  uint32_t key0 = key, key1 = key >> 32;
  for (int round = 0; round < 10; ++round, key0 += 0x9e3779b9, key1 += 0xbb67ae85) {
    const uint64_t p0 = uint64_t{0xd2511f53} * c[0], p1 = uint64_t{0xcd9e8d57} * c[2];
    c = {uint32_t(p1 >> 32) ^ c[1] ^ key0, uint32_t(p1), uint32_t(p0 >> 32) ^ c[3] ^ key1,
         uint32_t(p0)};
  }
  return c;
}

void test_dropout(Dtype dtype) {
  constexpr uint64_t kKey = 0x0123456789abcdef;
  Array x = Array::random(dtype, 1, 20'011), out(dtype, 1, x.width);
  Numbers expected(x.width);
  for (int64_t i = 0; i < x.width; ++i) {
    const uint32_t word = philox(i / 256 * 32 + i % 128 / 4, kKey)[i % 256 / 128 * 2 + i % 4 / 2];
    expected[i] = (word >> i % 2 * 16 & 0xffff) < 0xc000 ? 0 : 4 * x[i];
  }
  cpu::run(DropoutArgs{dtype, x.width, x.data(), 0.75, kKey, out.data()}, kThreads);
  out.expect_close(expected, Dtype::kFloat64, "dropout");
}

Numbers softmax(const Graph& g, Numbers scores, int heads) {
  Numbers total(g.nodes * heads);
  for (int n = 0; n < g.edges * heads; ++n) {
    total[g.target[n / heads] * heads + n % heads] += scores[n] = std::exp(scores[n]);
  }
  for (int n = 0; n < g.edges * heads; ++n)
    scores[n] /= total[g.target[n / heads] * heads + n % heads];
  return scores;
}

void test_softmax(const Graph& g, Dtype dtype, int heads) {
  Array scores = Array::random(dtype, g.edges, heads), out(dtype, g.edges, heads);
  Array statistics(dtype, g.nodes, 2 * heads);
  Numbers exact(g.edges * heads);
  for (int n = 0; n < g.edges * heads; ++n) scores.set(n, exact[n] = 8 * scores[n]);
  cpu::run(SoftmaxArgs{dtype, heads, g.csr(), scores.data(), statistics.data(), out.data()},
           kThreads);
  out.expect_close(softmax(g, exact, heads), dtype, "softmax");
}

void test_messages(const Graph& g, Dtype dtype, int heads, int64_t width, Reduce reduce,
                   bool with_edges) {
  const Dtype sums = sum_type(dtype);
  Array x = Array::random(dtype, g.nodes, width), edge = Array::random(dtype, g.edges, width);
  Array grad = Array::random(dtype, g.nodes, width), weight(sums, g.edges, heads);
  // Powers of two, so that the largest message is stored exactly in every format.
  for (int n = 0; n < g.edges * heads; ++n)
    weight.set(n, std::ldexp(n % 3 ? 1 : -1, generator() % 2));
  const auto each = [&](const auto& body) {
    for (int e = 0; e < g.edges; ++e) {
      for (int64_t c = 0; c < width; ++c) {
        const double input =
            with_edges ? std::max(x(g.source[e], c) + edge(e, c), 0.0) : x(g.source[e], c);
        body(e, c, g.target[e] * width + c, e * heads + c / (width / heads), input);
      }
    }
  };
  const bool is_sum = reduce == Reduce::kSum;
  Numbers result(g.nodes * width), ties = result, d_x = result, d_edge(g.edges * width),
                                   d_weight(g.edges * heads);
  each([&](int, int64_t, int64_t at, int64_t n, double input) {
    const double message = weight[n] * input;
    if (is_sum) {
      result[at] += message;
    } else if (ties[at] == 0 ||
               (reduce == Reduce::kMax ? message > result[at] : message < result[at])) {
      result[at] = message, ties[at] = 1;
    } else {
      ties[at] += message == result[at];
    }
  });
  for (size_t at = 0; at < ties.size(); ++at) ties[at] += result[at] == 0;
  each([&](int e, int64_t c, int64_t at, int64_t n, double input) {
    if (!is_sum && weight[n] * input != result[at]) return;
    d_weight[n] += grad[at] * input;
    if (with_edges && input <= 0) return;
    d_x[g.source[e] * width + c] += d_edge[e * width + c] = grad[at] * weight[n];
  });

  Array out(dtype, g.nodes, width), out_ties(sums, g.nodes, width), out_x = out;
  Array out_edge(dtype, g.edges, width), out_weight(sums, g.edges, heads);
  const Messages messages = {dtype, heads,         width,    reduce,
                             false, weight.data(), x.view(), with_edges ? edge.view() : Rows{}};
  cpu::run(ReduceArgs{messages, g.csr(), out.data(), is_sum ? nullptr : out_ties.data()}, kThreads);
  const MessageGradient gradient = {messages, grad.view(), is_sum ? Rows{} : out.view()};
  cpu::run(ReduceBackwardArgs{gradient, g.csr(true), out_x.data(),
                              with_edges ? out_edge.data() : nullptr},
           kThreads);
  cpu::run(HeadDotsArgs{gradient, g.edges, g.source.data(), g.target.data(), out_weight.data()},
           kThreads);
  out.expect_close(result, dtype, "messages");
  if (!is_sum) out_ties.expect_close(ties, sums, "ties");
  out_x.expect_close(d_x, dtype, "the gradient of the messages' features");
  if (with_edges) out_edge.expect_close(d_edge, dtype, "the gradient of their edge features");
  out_weight.expect_close(d_weight, sums, "the gradient of their weights");
}

void test_attention(const Graph& g, Dtype dtype, int heads, int64_t width, Score score) {
  constexpr double kSlope = 0.25, kKeepScale = 2;
  const bool is_gat = score == Score::kGat, is_dot = score == Score::kDot,
             has_att = !is_gat && !is_dot;
  const Dtype sums = sum_type(dtype), key_type = is_gat ? sums : dtype;
  const int64_t keys = is_gat ? heads : width, channels = width / heads;
  Array target = Array::random(key_type, g.nodes, keys),
        source = Array::random(key_type, g.nodes, keys);
  Array edge = Array::random(key_type, g.edges, keys), att = Array::random(sums, 1, keys);
  Array value = Array::random(dtype, g.nodes, width), grad = Array::random(dtype, g.nodes, width);
  std::vector<char> keep(g.edges * heads);
  for (char& kept : keep) kept = generator() % 4 > 0;

  // Calls body(edge, source, target, column, the place of that edge and head).
  const auto each = [&](int64_t columns, const auto& body) {
    for (int e = 0; e < g.edges; ++e) {
      for (int64_t c = 0; c < columns; ++c)
        body(e, g.source[e], g.target[e], c, e * heads + c / (columns / heads));
    }
  };
  const auto slope = [](double input) { return input > 0 ? 1 : kSlope; };
  const auto carried = [&](int e, int j, int64_t c) {
    return value(j, c) + (is_dot ? edge(e, c) : 0);
  };
  const int64_t att_rows = (g.nodes + cpu::kAttRows - 1) / cpu::kAttRows;
  Numbers scores(g.edges * heads), d_alpha = scores, result(g.nodes * width), d_value = result;
  Numbers d_target(g.nodes * keys), d_source = d_target, d_att(att_rows * keys),
                                    d_edge(g.edges * keys);
  Numbers delta(g.nodes * heads);
  each(keys, [&](int e, int j, int i, int64_t c, int64_t n) {
    const double key = source(j, c) + edge(e, c), input = key + target(i, c);
    scores[n] += is_dot ? target(i, c) * key / std::sqrt(channels)
                        : (has_att ? att[c] : 1) * slope(input) * input;
  });
  const Numbers alpha = softmax(g, scores, heads);
  each(width, [&](int e, int j, int i, int64_t c, int64_t n) {
    const double kept = keep[n] * kKeepScale, change = kept * grad(i, c) * carried(e, j, c);
    result[i * width + c] += kept * alpha[n] * carried(e, j, c);
    d_value[j * width + c] += kept * alpha[n] * grad(i, c);
    if (is_dot) d_edge[e * keys + c] = kept * alpha[n] * grad(i, c);
    d_alpha[n] += change, delta[i * heads + n % heads] += alpha[n] * change;
  });
  each(keys, [&](int e, int j, int i, int64_t c, int64_t n) {
    const double key = source(j, c) + edge(e, c), input = key + target(i, c);
    const double d = alpha[n] * (d_alpha[n] - delta[i * heads + n % heads]);
    const double through =
        is_dot ? d / std::sqrt(channels) : d * (has_att ? att[c] : 1) * slope(input);
    const double d_key = is_dot ? through * target(i, c) : through;
    d_target[i * keys + c] += is_dot ? through * key : through;
    d_source[j * keys + c] += d_key, d_edge[e * keys + c] += d_key;
    d_att[i / cpu::kAttRows * keys + c] += d * slope(input) * input;
  });

  Array out(dtype, g.nodes, width), out_value = out, out_att(sums, att_rows, width);
  Array out_target(key_type, g.nodes, keys), out_source = out_target,
                                             out_edge(key_type, g.edges, keys);
  Array statistics(sums, g.nodes, 2 * heads), deltas(sums, g.nodes, heads),
      out_scores(sums, g.edges, heads);
  Attention args = {};
  args.dtype = dtype, args.heads = heads, args.width = width, args.score = score;
  args.slope = kSlope, args.csr = g.csr(), args.loops = -1, args.statistics = statistics.data();
  args.target = target.view(), args.source = source.view(), args.value = value.view();
  args.edge = edge.view(), args.att = has_att ? att.data() : nullptr;
  args.keep = reinterpret_cast<const bool*>(keep.data()), args.keep_scale = kKeepScale;
  cpu::run(AttentionArgs{args, out.data(), out_scores.data()}, kThreads);
  Array per_edge(sums, g.edges, heads);
  args.per_edge = per_edge.data();
  for (const Pass pass : {Pass::kDeltas, Pass::kSources, Pass::kTargets}) {
    args.csr = g.csr(pass == Pass::kSources);
    cpu::run(AttentionBackwardArgs{args, pass, grad.view(), out.view(), nullptr, deltas.data(),
                                   out_target.data(), out_source.data(), out_value.data(),
                                   out_edge.data(), has_att ? out_att.data() : nullptr},
             kThreads);
  }
  out.expect_close(result, dtype, "attention");
  out_scores.expect_close(scores, sums, "attention's scores");
  out_value.expect_close(d_value, dtype, "the gradient of attention's values");
  out_target.expect_close(d_target, dtype, "the gradient of its targets");
  out_source.expect_close(d_source, dtype, "the gradient of its sources");
  out_edge.expect_close(d_edge, dtype, "the gradient of its edge features");
  if (has_att) out_att.expect_close(d_att, dtype, "the gradient of att");
}

// Every statistic of relu(x[j] + edge[e]) + 0.5, in their own order.
void test_statistics(const Graph& g, Dtype dtype, int heads, int64_t width) {
  const int64_t channels = width / heads, joined = kStatistics * width;
  Array x = Array::random(dtype, g.nodes, width), edge = Array::random(dtype, g.edges, width);
  Array t = Array::random(dtype, 1, width), grad = Array::random(dtype, g.nodes, joined);
  Numbers expected(g.nodes * joined), d_edge(g.edges * width), d_t(g.nodes * width);
  for (int i = 0; i < g.nodes; ++i) {
    std::vector<int> own;
    for (int e = 0; e < g.edges; ++e) {
      if (g.target[e] == i) own.push_back(e);
    }
    for (int64_t c = 0; c < width && !own.empty(); ++c) {
      const auto m = [&](int e) { return std::max(x(g.source[e], c) + edge(e, c), 0.0) + 0.5; };
      const double n = own.size();
      double sum = 0, least = 9, most = 0, variance = 0, total = 0, soft = 0, ties[2] = {};
      for (const int e : own) {
        sum += m(e), least = std::min(least, m(e)), most = std::max(most, m(e));
        total += std::exp(t[c] * m(e));
      }
      for (const int e : own) {
        variance += std::pow(m(e) - sum / n, 2) / n, soft += m(e) * std::exp(t[c] * m(e)) / total;
        ties[0] += m(e) == least, ties[1] += m(e) == most;
      }
      const double root = variance > 1e-5 ? std::sqrt(variance) : 0;
      const double values[] = {sum, sum / n, least, most, variance, root, soft};
      const int64_t first = i * joined + c / channels * kStatistics * channels + c % channels;
      for (int s = 0; s < kStatistics; ++s) expected[first + s * channels] = values[s];
      for (const int e : own) {
        const double weight = std::exp(t[c] * m(e)) / total, distance = (m(e) - sum / n) / n;
        const double slopes[] = {1,
                                 1 / n,
                                 (m(e) == least) / ties[0],
                                 (m(e) == most) / ties[1],
                                 2 * distance,
                                 root > 0 ? distance / root : 0,
                                 weight * (1 + t[c] * (m(e) - soft))};
        for (int s = 0; s < kStatistics && m(e) > 0.5; ++s)
          d_edge[e * width + c] += slopes[s] * grad[first + s * channels];
        d_t[i * width + c] += weight * m(e) * (m(e) - soft) * grad[first + 6 * channels];
      }
    }
  }
  const Groups groups = {dtype,
                         g.csr(),
                         heads,
                         width,
                         x.view(),
                         edge.view(),
                         true,
                         0.5,
                         t.data(),
                         kStatistics,
                         {0, 1, 2, 3, 4, 5, 6}};
  Array out(dtype, g.nodes, joined), out_edge(dtype, g.edges, width), out_t(dtype, g.nodes, width);
  cpu::run(SummariseArgs{groups, out.data()}, kThreads);
  cpu::run(
      SummariseBackwardArgs{groups, false, grad.view(), out_edge.data(), out_t.data(), nullptr},
      kThreads);
  out.expect_close(expected, dtype, "statistics");
  out_edge.expect_close(d_edge, dtype, "the gradient of their messages");
  out_t.expect_close(d_t, dtype, "the gradient of their temperature");
}

void test_softmax_backward(const Graph& g, Dtype dtype, int64_t width) {
  Array weights = Array::random(dtype, g.edges, width), grad = Array::random(dtype, g.edges, width);
  Numbers dots(g.nodes * width), expected(g.edges * width);
  const auto dot = [&](int64_t n) -> double& {
    return dots[g.target[n / width] * width + n % width];
  };
  for (int64_t n = 0; n < g.edges * width; ++n) dot(n) += weights[n] * grad[n];
  for (int64_t n = 0; n < g.edges * width; ++n) expected[n] = weights[n] * (grad[n] - dot(n));
  Array sums(dtype, g.nodes, width), out(dtype, g.edges, width);
  cpu::run(SoftmaxBackwardArgs{dtype, g.csr(), width, weights.data(), grad.view(), sums.data(),
                               out.data()},
           kThreads);
  out.expect_close(expected, dtype, "the gradient of a softmax");
}

void test_winners(const Graph& g, Dtype dtype, int64_t width) {
  Array values = Array::random(dtype, g.edges, width);
  Numbers expected(g.nodes * width), awarded(g.edges * width);
  for (int64_t c = 0; c < width; ++c) {
    std::vector<int> first(g.nodes, -1);
    for (int e = 0; e < g.edges; ++e) {
      int& winner = first[g.target[e]];
      if (winner < 0 || values(e, c) < values(winner, c)) winner = e;
    }
    for (const int e : first) {
      if (e >= 0) expected[g.target[e] * width + c] = awarded[e * width + c] = values(e, c);
    }
  }
  Array best(dtype, g.nodes, width), winners = best, out(dtype, g.edges, width);
  cpu::run(WinnersArgs{dtype, g.csr(), width, values.view(), -1, -9, best.data(), winners.data()},
           kThreads);
  cpu::run(AwardArgs{dtype, g.csr(), width, best.data(), winners.data(), out.data()}, kThreads);
  best.expect_close(expected, dtype, "the smallest values");
  out.expect_close(awarded, dtype, "their first edges");
}

// The coordinates make every distance exact, so the order is too.
void test_nearest(Dtype dtype, int64_t width, int64_t most) {
  constexpr int64_t kCount = 150;
  Array x = Array::random(dtype, kCount, width);
  const cpu::Cloud cloud = {0, kCount, 0, kCount};
  std::vector<int64_t> found;
  const auto allocate = [](void* edges, int64_t count) {
    auto& ids = *static_cast<std::vector<int64_t>*>(edges);
    return ids.resize(2 * count), ids.data();
  };
  cpu::run({dtype, x.view(), x.view(), width, &cloud, 1, most, -1, true}, allocate, &found,
           kThreads);
  std::vector<int64_t> expected(2 * kCount * most);
  for (int64_t i = 0; i < kCount; ++i) {
    std::vector<std::pair<double, int64_t>> others;
    for (int64_t j = 0; j < kCount; ++j) {
      double square = 0;
      for (int64_t c = 0; c < width; ++c) square += std::pow(x(i, c) - x(j, c), 2);
      if (j != i) others.emplace_back(square, j);
    }
    std::sort(others.begin(), others.end());
    for (int64_t k = 0; k < most; ++k) {
      expected[i * most + k] = others[k].second, expected[(kCount + i) * most + k] = i;
    }
  }
  expect(found == expected, "the nearest points");
}

void test_all(const std::string& isa, Dtype dtype) {
  constexpr const char* kNames[] = {"float32", "float64", "float16", "bfloat16"};
  const auto start = [&](int heads, int64_t width) {
    current_case = isa + ", " + kNames[static_cast<int>(dtype)] + ", width " +
                   std::to_string(width) + " in " + std::to_string(heads);
  };
  const bool is_sum_type = dtype == sum_type(dtype);
  // The hubs are longer than a chunk of edges, and than a segment of a sum.
  const Graph small(19, 150, 70), with_hub(40, 1300, 1100);
  // Every count of vectors that a block of columns can have, and more than one block.
  for (int64_t width = 1; width <= 150; width += width < 9    ? 1
                                                 : width < 32 ? 2
                                                 : width < 70 ? 3
                                                              : 37) {
    start(1, width);
    test_spmm(with_hub, dtype, width), test_sddmm(small, dtype, width);
    test_gather_sum(small, dtype, width);
    if (is_sum_type) test_rowwise(dtype, width);
    if (is_sum_type) test_linear(dtype, width), test_relations(small, dtype, width);
  }
  // Features beyond the cache are prefetched.
  start(1, 67), test_spmm(Graph(9000, 9000, 0), dtype, 67);
  start(1, 1), test_dropout(dtype);
  if (is_sum_type) start(1, 3), test_nearest(dtype, 3, 20), test_nearest(dtype, 3, 100);
  for (const int64_t width : {1, 2, 4}) {
    start(1, width);
    if (!is_sum_type) test_every_16_bit_number(dtype, width);
  }
  if (is_sum_type) start(1, 4), test_multiply_add(dtype, 4, isa != "portable");
  for (const auto& [heads, channels] : {std::pair{1, 1}, {1, 7}, {2, 4}, {3, 2}, {5, 18}, {8, 8}}) {
    start(heads, heads * channels);
    if (is_sum_type) test_softmax(small, dtype, heads);
    if (is_sum_type) test_statistics(small, dtype, heads, heads * channels);
    if (is_sum_type) test_softmax_backward(small, dtype, heads * channels);
    if (is_sum_type) test_winners(small, dtype, heads * channels);
    for (const Reduce reduce : {Reduce::kSum, Reduce::kMax, Reduce::kMin}) {
      for (const bool with_edges : {false, true})
        test_messages(small, dtype, heads, heads * channels, reduce, with_edges);
    }
    for (const Score score : {Score::kGat, Score::kGatV2, Score::kDot})
      test_attention(small, dtype, heads, heads * channels, score);
  }
}

}  // namespace
}  // namespace gcn::test

int main() {
  using namespace gcn;
  for (int isa = 0; isa < cpu::supported_isas(); ++isa) {
    cpu::activate_isa(isa);
    const int64_t checks = test::checks, failures = test::failures;
    for (const Dtype dtype :
         {Dtype::kFloat32, Dtype::kFloat64, Dtype::kFloat16, Dtype::kBFloat16}) {
      test::test_all(cpu::kIsas[isa].name, dtype);
    }
    std::printf("%s: %ld checks, %ld failed\n", cpu::kIsas[isa].name, test::checks - checks,
                test::failures - failures);
  }
  return test::failures > 0;
}
