// Builds CSRs on the CPU.
#pragma once

#include "cpu.h"

namespace gcn::python {

// (the int32 copy, whether it is in range, sorted by target, sorted by source, its self loops)
inline py::tuple cpu_survey(py::handle source, py::handle target, int32_t sources,
                            int32_t targets) {
  const Surveyed s(Cpu::kDeviceType, source, target, sources, targets);
  const cpu::Survey found = threaded([&](int threads) { return cpu::survey(s.args, threads); });
  return py::make_tuple(s.out.object, found.in_range, found.sorted_by_target,
                        found.sorted_by_source, found.loops);
}

inline bool same_indices(py::handle given, py::handle owned) {
  const py::object device = device_of(owned, Cpu::kDeviceType);
  const Call call(device);
  const auto count = Tensor::rows_of(owned);
  const Tensor a = call.indices("indices", given, count);
  const Tensor b = call.array("owned", owned, Type::kInt32, {count});
  return threaded([&](int threads) {
    return cpu::same_indices(indices_of(a), b.as<int32_t>(), count, threads);
  });
}

// False too for anything but a matrix of indices with contiguous rows.
inline bool same_edges(const PreparedEdges<Cpu>& edges, py::handle edge_index) {
  const Tensor given(edge_index, edges.device);
  const bool is_wide = given.type == Type::kInt64;
  if ((!is_wide && given.type != Type::kInt32) || !Shape{2, edges.count}.matches(given) ||
      !given.has_contiguous_rows()) {
    return false;
  }
  const Indices source = indices_of(given);
  const Indices target = {given.as<char>() + given.stride * (is_wide ? 8 : 4), is_wide};
  return threaded([&](int threads) {
    return cpu::same_indices(source, edges.source(), edges.count, threads) &&
           cpu::same_indices(target, edges.target(), edges.count, threads);
  });
}

// (rowptr, col, order) of entries that a survey found in range.
inline py::tuple compress(py::handle rows_of, py::handle columns_of, int32_t rows, bool sorted) {
  const py::object device = device_of(rows_of, Cpu::kDeviceType);
  const Call call(device);
  const auto count = static_cast<int64_t>(py::len(rows_of));
  const Tensor row = call.array("row", rows_of, Type::kInt32, {count});
  const Tensor col = call.array("col", columns_of, Type::kInt32, {count});
  const Tensor rowptr = Call::empty(row, Type::kInt32, {int64_t{rows} + 1});
  if (sorted) {
    threaded([&](int threads) {
      cpu::compress_rows(row.as<int32_t>(), count, rows, rowptr.as<int32_t>(), threads);
    });
    return py::make_tuple(rowptr.object, col.object, py::none());
  }
  const Tensor moved = Call::empty(row, Type::kInt32, {count});
  const Tensor order = Call::empty(row, Type::kInt32, {count});
  threaded([&](int threads) {
    cpu::sort_by_row({row.as<int32_t>(), col.as<int32_t>(), count, rows, rowptr.as<int32_t>(),
                      moved.as<int32_t>(), order.as<int32_t>()},
                     threads);
  });
  return py::make_tuple(rowptr.object, moved.object, order.object);
}

}  // namespace gcn::python
