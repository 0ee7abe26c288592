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

// None for anything but a matrix of indices with contiguous rows.
inline py::object same_edges(const PreparedEdges<Cpu>& edges, py::handle edge_index) {
  const Tensor given(edge_index, edges.device);
  const bool is_wide = given.type == Type::kInt64;
  if ((!is_wide && given.type != Type::kInt32) || !Shape{2, edges.count}.matches(given) ||
      !given.has_contiguous_rows()) {
    return py::none();
  }
  const Indices source = indices_of(given);
  const Indices target = {given.as<char>() + given.stride * (is_wide ? 8 : 4), is_wide};
  return py::bool_(threaded([&](int threads) {
    return cpu::same_indices(source, edges.source(), edges.count, threads) &&
           cpu::same_indices(target, edges.target(), edges.count, threads);
  }));
}

// The CSR of the int32 copy that a survey found in range. Rows are targets unless `transposed`.
inline std::shared_ptr<PreparedCsr<Cpu>> compress(py::handle index, int32_t sources,
                                                  int32_t targets, bool transposed, bool sorted) {
  const PreparedEdges<Cpu> edges(index, sources, targets, py::none());
  const int32_t* const row = transposed ? edges.source() : edges.target();
  const int32_t* const col = transposed ? edges.target() : edges.source();
  const int32_t rows = transposed ? sources : targets, count = edges.count;
  const Tensor rowptr = Call::empty(edges.index, Type::kInt32, {int64_t{rows} + 1});
  Tensor moved, order;
  if (sorted) {
    moved = Tensor(edges.index.object[py::int_(int{transposed})], edges.device);
    threaded(
        [&](int threads) { cpu::compress_rows(row, count, rows, rowptr.as<int32_t>(), threads); });
  } else {
    moved = Call::empty(rowptr, Type::kInt32, {count});
    order = Call::empty(moved, Type::kInt32, {count});
    threaded([&](int threads) {
      cpu::sort_by_row(
          {row, col, count, rows, rowptr.as<int32_t>(), moved.as<int32_t>(), order.as<int32_t>()},
          threads);
    });
  }
  return std::make_shared<PreparedCsr<Cpu>>(edges.device, transposed ? targets : sources, rowptr,
                                            moved, order);
}

}  // namespace gcn::python
