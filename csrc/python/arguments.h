// Python passes addresses and sizes as integers; these turn them into the kernels' arguments.
#pragma once

#include <pybind11/pybind11.h>

#include <tuple>

#include "../args.h"

namespace gcn::python {

namespace py = pybind11;

using Address = uintptr_t;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

template <class T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);
}

// dtype, rows, rowptr, col, value, row_scale, diagonal
using Matrix = std::tuple<int, int32_t, Address, Address, Address, Address, Address>;

inline AggregateArgs aggregate_args(const Matrix& matrix, Address x, int64_t x_stride,
                                    int64_t width, Address bias, bool relu, Address out) {
  const auto& [dtype, rows, rowptr, col, value, row_scale, diagonal] = matrix;
  return {static_cast<Dtype>(dtype),
          rows,
          pointer<int32_t>(rowptr),
          pointer<int32_t>(col),
          pointer(value),
          pointer(row_scale),
          pointer(diagonal),
          pointer(x),
          x_stride,
          width,
          pointer(bias),
          relu,
          pointer(out)};
}

// dtype, edges, source, target
using Edges = std::tuple<int, int64_t, Address, Address>;

inline SddmmArgs sddmm_args(const Edges& edges, Address a, int64_t a_stride, Address b,
                            int64_t b_stride, int64_t width, Address out) {
  const auto& [dtype, count, source, target] = edges;
  return {static_cast<Dtype>(dtype),
          count,
          pointer<int32_t>(source),
          pointer<int32_t>(target),
          pointer(a),
          a_stride,
          pointer(b),
          b_stride,
          width,
          pointer(out)};
}

}  // namespace gcn::python
