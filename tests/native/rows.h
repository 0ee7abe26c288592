// The kernels that form or transform whole rows, against plain loops.
#pragma once

#include "check.h"
#include "cpu/gather_sum.h"
#include "cpu/rowwise.h"

namespace gcn::test {

inline void test_gather_sum(const Graph& graph, Dtype dtype, int64_t width) {
  Array x = Array::random(dtype, graph.nodes, width);
  Array edge = Array::random(dtype, graph.edges, width);
  Numbers expected;
  for (int32_t e = 0; e < graph.edges; ++e) {
    for (int64_t c = 0; c < width; ++c)
      expected.push_back(std::max(x(graph.source[e], c) + x(graph.target[e], c) + edge(e, c), 0.0));
  }
  cpu::run(GatherSumArgs{dtype, graph.edges, width, x.view(), x.view(), graph.source.data(),
                         graph.target.data(), false, edge.view(), true, edge.data()},
           kThreads);
  edge.expect_close(expected, dtype, "gather_sum");
}

inline double activated(cpu::Activation kind, double x, double slope) {
  const double sigmoid = 1 / (1 + std::exp(-x));
  const double values[] = {x,
                           std::max(x, 0.0),
                           std::tanh(x),
                           sigmoid,
                           x > 0 ? x : slope * x,
                           x > 0 ? x : slope * std::expm1(x),
                           x * sigmoid,
                           x * std::erfc(-x / std::sqrt(2.0)) / 2,
                           std::log1p(std::exp(x))};
  return values[static_cast<int>(kind)];
}

// A norm with fixed statistics and then each activation, whose slope is taken from two values.
inline void test_rowwise(Dtype dtype, int64_t width) {
  constexpr int64_t kRows = 70;
  constexpr double kSlope = 0.25, kStep = 1e-4;
  Array x = Array::random(dtype, kRows, width), grad = Array::random(dtype, kRows, width);
  Array mean = Array::random(dtype, 1, width), scale = Array::random(dtype, 1, width);
  Array weight = Array::random(dtype, 1, width), bias = Array::random(dtype, 1, width);
  Array out(dtype, kRows, width), sums(dtype, 2, width);
  for (int place = 0; place <= static_cast<int>(cpu::Activation::kSoftplus); ++place) {
    const auto kind = static_cast<cpu::Activation>(place);
    Numbers values, gradients;
    for (int64_t i = 0; i < kRows * width; ++i) {
      const int64_t c = i % width;
      const double factor = scale[c] * weight[c], z = (x[i] - mean[c]) * factor + bias[c];
      if (std::abs(z) <= kStep) grad.set(i, 0);  // some have a corner there
      const double rise = activated(kind, z + kStep, kSlope) - activated(kind, z - kStep, kSlope);
      values.push_back(activated(kind, z, kSlope));
      gradients.push_back(grad[i] * factor * rise / (2 * kStep));
    }
    cpu::RowwiseArgs args = {dtype, kRows, width,   cpu::Norm::kColumns, 0, kind, kSlope,
                             0,     0,     x.view()};
    args.mean = mean.data(), args.scale = scale.data();
    args.weight = weight.data(), args.bias = bias.data();
    args.out = out.data(), args.sums = sums.data();
    cpu::run(args, kThreads);
    out.expect_close(values, dtype, "rowwise");
    args.grad = grad.data();
    cpu::run(args, kThreads);
    out.expect_close(gradients, Dtype::kFloat32, "rowwise gradient");
  }
}

}  // namespace gcn::test
