// The search for neighbours among points.
#pragma once

#include <vector>

#include "../cpu/nearest.h"
#include "cpu.h"

namespace gcn::python {

// The edges from points to queries, as in cpu::NearestArgs. `table` has a row for each Cloud.
inline py::object nearest(py::handle x, py::handle y, py::handle table, int64_t most, double radius,
                          bool skips_self) {
  const py::object device = device_of(x, Cpu::kDeviceType);
  Call call(device);
  const Tensor points = call.features("x", x, Tensor::rows_of(x));
  const Tensor queries = call.features("y", y, Tensor::rows_of(y), "x", points);
  const Tensor rows = call.array("clouds", table, Type::kInt64, {Tensor::rows_of(table), 4});
  const std::vector<cpu::Cloud> clouds(rows.as<cpu::Cloud>(), rows.as<cpu::Cloud>() + rows.rows);
  bool fits = points.type == sums_of(points.dtype()) && most >= 0 && radius == radius &&
              std::max(points.rows, queries.rows) < INT32_MAX - cpu::kPanel;
  for (const cpu::Cloud& c : clouds) {
    fits &= 0 <= c.first_point && c.first_point <= c.end_point && c.end_point <= points.rows &&
            0 <= c.first_query && c.first_query <= c.end_query && c.end_query <= queries.rows &&
            (!skips_self || (c.first_point == c.first_query && c.end_point == c.end_query));
  }
  if (!fits) throw py::value_error("the kernels cannot search these clouds");

  struct Output {
    const Tensor& like;
    Tensor edges;
  } output = {rows, {}};
  const auto allocate = [](void* context, int64_t count) {
    const py::gil_scoped_acquire acquired;
    Output& out = *static_cast<Output*>(context);
    out.edges = Call::empty(out.like, Type::kInt64, {2, count});
    return out.edges.as<int64_t>();
  };
  const cpu::NearestArgs args = {points.dtype(),
                                 points,
                                 queries,
                                 points.width,
                                 clouds.data(),
                                 rows.rows,
                                 std::min(most, points.rows),
                                 radius,
                                 skips_self};
  threaded([&](int threads) { cpu::run(args, allocate, &output, threads); });
  return output.edges.object;
}

}  // namespace gcn::python
