#pragma once

#include "../statistics.h"
#include "messages.h"

namespace gcn::python {

inline void check_sum_type(const Tensor& t) {
  if (t.type != sums_of(t.dtype())) throw py::type_error("statistics need float32 or float64");
}

// The checked tensors behind a Groups. `wanted` lists values of Statistic.
struct GroupTensors {
  Tensor x, edge, temperature;
  Groups args;

  GroupTensors(Call& call, const Csr& csr, py::handle sources, py::handle edges,
               py::handle temperatures, const py::tuple& wanted, int32_t heads, bool relu,
               double offset) {
    if (sources.is_none()) {
      edge = call.features("per_edge", edges, csr.entries);
    } else {
      x = call.features("x", sources, csr.columns);
      edge = call.features("edge_attr", edges, csr.entries, "x", x, true);
    }
    check_sum_type(first()), check_heads(heads, first().width);
    args = {first().dtype(), csr, heads, first().width, x, edge, relu, offset, nullptr, 0, {}};
    for (int& place : args.place) place = -1;
    for (const py::handle given : wanted) {
      const int which = given.cast<int>();
      if (which < 0 || which >= kStatistics || args.place[which] >= 0)
        throw py::value_error("a statistic is unknown or repeated");
      args.place[which] = args.statistics++;
    }
    if (args.place[static_cast<int>(Statistic::kSoftmaxSum)] >= 0)
      temperature = call.array("temperature", temperatures, first().type, {args.width});
    args.temperature = temperature.data;
  }

  const Tensor& first() const { return x.object ? x : edge; }
  Tensor empty(Shape shape) const { return Call::empty(first(), first().type, shape); }
};

template <class Backend>
py::object summarise(PreparedCsr<Backend>& pattern, py::handle x, py::handle edge,
                     py::handle temperature, const py::tuple& wanted, int32_t heads, bool relu,
                     double offset) {
  Call call(pattern.device);
  const GroupTensors g(call, pattern.csr, x, edge, temperature, wanted, heads, relu, offset);
  const Tensor out = g.empty({pattern.csr.rows, g.args.statistics * g.args.width});
  if (out.width > 0) Backend::run(call, pattern, SummariseArgs{g.args, out.data});
  return out.object;
}

// (the gradient of each edge's input, and rows that add up to the temperature's or are empty)
template <class Backend>
py::tuple summarise_backward(PreparedCsr<Backend>& pattern, py::handle x, py::handle edge,
                             py::handle temperature, py::handle gradient, const py::tuple& wanted,
                             int32_t heads, bool relu, double offset, bool fixed_weights,
                             bool with_temperature) {
  Call call(pattern.device);
  const Csr& csr = pattern.csr;
  const GroupTensors g(call, csr, x, edge, temperature, wanted, heads, relu, offset);
  const int64_t width = g.args.width;
  const Tensor grad = call.features("grad", gradient, csr.rows);
  if (grad.type != g.first().type || grad.width != g.args.statistics * width)
    throw py::type_error("grad does not match the statistics in dtype or width");
  const Tensor d_edge = g.empty({csr.entries, width});
  const Tensor d_temperature = g.empty({with_temperature ? csr.rows : 0, width});
  const int64_t slots = Backend::long_rows(pattern);
  const Tensor long_rows = slots > 0 ? g.empty({slots, kSummarySize * width}) : Tensor();
  if (width > 0) {
    Backend::run(
        call, pattern,
        SummariseBackwardArgs{g.args, fixed_weights, grad, d_edge.data,
                              with_temperature ? d_temperature.data : nullptr, long_rows.data});
  }
  return py::make_tuple(d_edge.object, d_temperature.object);
}

template <class Backend>
py::object softmax_backward(PreparedCsr<Backend>& pattern, py::handle given, py::handle gradient) {
  Call call(pattern.device);
  const Csr& csr = pattern.csr;
  const Tensor grad = call.features("grad", gradient, csr.entries);
  check_sum_type(grad);
  const Tensor weights = call.array("weights", given, grad.type, {csr.entries, grad.width});
  const Tensor out = Call::empty(grad, grad.type, {csr.entries, grad.width});
  const Tensor sums = Call::empty(grad, grad.type, {csr.rows, grad.width});
  if (grad.width > 0) {
    Backend::run(call, pattern,
                 SoftmaxBackwardArgs{grad.dtype(), csr, grad.width, weights.data, grad, sums.data,
                                     out.data});
  }
  return out.object;
}

inline Type winner_type(const Tensor& values) {
  return values.type == Type::kFloat64 ? Type::kInt64 : Type::kInt32;
}

// (the best values, and their edges)
template <class Backend>
py::tuple winners(PreparedCsr<Backend>& pattern, py::handle per_edge, bool smallest, double floor) {
  Call call(pattern.device);
  const Csr& csr = pattern.csr;
  const Tensor values = call.features("per_edge", per_edge, csr.entries);
  check_sum_type(values);
  const Tensor best = Call::empty(values, values.type, {csr.rows, values.width});
  const Tensor edges = Call::empty(values, winner_type(values), {csr.rows, values.width});
  if (values.width > 0) {
    Backend::run(call, pattern,
                 WinnersArgs{values.dtype(), csr, values.width, values, smallest ? -1.0 : 1.0,
                             floor, best.data, edges.data});
  }
  return py::make_tuple(best.object, edges.object);
}

template <class Backend>
py::object award(PreparedCsr<Backend>& pattern, py::handle given, py::handle winning) {
  Call call(pattern.device);
  const Csr& csr = pattern.csr;
  const Tensor read = Call(pattern.device).features("values", given, csr.rows);
  check_sum_type(read);
  const Shape shape = {csr.rows, read.width};
  const Tensor values = call.array("values", read.object, read.type, shape);
  const Tensor edges = call.array("winners", winning, winner_type(read), shape);
  const Tensor out = Call::empty(values, values.type, {csr.entries, read.width});
  if (read.width > 0) {
    Backend::run(call, pattern,
                 AwardArgs{values.dtype(), csr, read.width, values.data, edges.data, out.data});
  }
  return out.object;
}

}  // namespace gcn::python
