#pragma once

#include <stdexcept>
#include <string>

#include "../cpu/api.h"
#include "../cpu/isa.h"
#include "arguments.h"

namespace gcn::python {

// address, stride, width
using Rows = std::tuple<Address, int64_t, int64_t>;

inline cpu::Rows rows_of(const Rows& rows) {
  const auto& [address, stride, width] = rows;
  return {pointer(address), stride, width};
}

inline void bind_cpu(py::module_ m) {
  m.def("supported_isas", [] {
    py::list names;
    for (int i = 0; cpu::supported_isa(i); ++i) names.append(cpu::supported_isa(i)->name);
    return names;
  });
  m.def("active_isa", [] { return cpu::active_isa().name; });
  m.def("activate_isa", [](const std::string& name) {
    for (int i = 0; const cpu::Kernels* kernels = cpu::supported_isa(i); ++i) {
      if (name == kernels->name) return cpu::activate_isa(*kernels);
    }
    throw std::invalid_argument("this CPU does not run " + name);
  });

  m.def(
      "aggregate",
      [](const Matrix& matrix, int64_t columns, Address row_id, Address x, int64_t x_stride,
         int64_t width, Address bias, bool relu, Address out, int threads) {
        cpu::aggregate(aggregate_args(matrix, x, x_stride, width, bias, relu, out), columns,
                       pointer<int32_t>(row_id), threads);
      },
      WithoutGil());
  m.def(
      "group_rows",
      [](const Matrix& from, const Matrix& to, Address row_id, int threads) {
        const auto a = aggregate_args(from, 0, 0, 0, 0, false, 0);
        cpu::group_rows({a.rows, a.rowptr, a.col, a.value, a.dtype == Dtype::kFloat64 ? 8 : 4,
                         pointer<int32_t>(std::get<2>(to)), pointer<int32_t>(std::get<3>(to)),
                         pointer(std::get<4>(to)), pointer<int32_t>(row_id)},
                        threads);
      },
      WithoutGil());
  m.def(
      "sddmm",
      [](const Edges& edges, Address a, int64_t a_stride, Address b, int64_t b_stride,
         int64_t width, Address out, int threads) {
        cpu::sddmm(sddmm_args(edges, a, a_stride, b, b_stride, width, out), threads);
      },
      WithoutGil());

  m.def(
      "transform",
      [](int dtype, int64_t rows, const Rows& x, Address weight, int64_t weight_row,
         int64_t weight_column, int64_t width, Address bias, bool relu, Address out, int threads) {
        cpu::transform({static_cast<Dtype>(dtype), rows, rows_of(x), pointer(weight), weight_row,
                        weight_column, width, pointer(bias), relu, pointer(out)},
                       threads);
      },
      WithoutGil());
  m.def(
      "outer",
      [](int dtype, int64_t rows, const Rows& a, const Rows& b, Address out, Address sums,
         int threads) {
        cpu::outer(
            {static_cast<Dtype>(dtype), rows, rows_of(a), rows_of(b), pointer(out), pointer(sums)},
            threads);
      },
      WithoutGil());

  m.def(
      "narrow_indices",
      [](Address from, bool wide, int64_t count, int32_t limit, Address out, int threads) {
        return cpu::narrow_indices({pointer(from), wide}, count, limit, pointer<int32_t>(out),
                                   threads);
      },
      WithoutGil());
  m.def(
      "same_indices",
      [](Address a, bool wide, Address b, int64_t count, int threads) {
        return cpu::same_indices({pointer(a), wide}, pointer<int32_t>(b), count, threads);
      },
      WithoutGil());
  m.def(
      "is_sorted",
      [](Address row, int64_t count, int threads) {
        return cpu::is_sorted(pointer<int32_t>(row), count, threads);
      },
      WithoutGil());
  m.def(
      "compress_rows",
      [](Address row, int64_t count, int32_t rows, Address rowptr, int threads) {
        cpu::compress_rows(pointer<int32_t>(row), count, rows, pointer<int32_t>(rowptr), threads);
      },
      WithoutGil());
  m.def(
      "sort_by_row",
      [](Address row, Address payload, int64_t count, int32_t rows, Address rowptr, Address out,
         int threads) {
        cpu::sort_by_row(pointer<int32_t>(row), pointer<int32_t>(payload), count, rows,
                         pointer<int32_t>(rowptr), pointer<int32_t>(out), threads);
      },
      WithoutGil());
}

}  // namespace gcn::python
