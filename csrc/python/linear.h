// The CPU's products of a tall, narrow matrix with a small one.
#pragma once

#include "cpu.h"

namespace gcn::python {

inline Tensor tall_matrix(Call& call, const char* name, py::handle given, int64_t rows) {
  Tensor x = call.features(name, given, rows);
  if (x.type != sums_of(x.dtype()) || x.width == 0) {
    throw py::type_error(formatted("{} must be float32 or float64, and not empty", name));
  }
  return x;
}

// relu?(x @ weight.T + bias), where the bias is one row, or one for each row of x.
inline py::object linear(py::handle features, py::handle weights, py::handle addend, bool relu) {
  const py::object device = device_of(features, Cpu::kDeviceType);
  Call call(device);
  const Tensor x = tall_matrix(call, "x", features, py::len(features));
  const Shape shape = {static_cast<int64_t>(py::len(weights)), x.width};
  Tensor weight(weights, device);  // any strides will do
  if (weight.type != x.type || !shape.matches(weight)) {
    weight = call.array("weight", weights, x.type, shape);
  }
  const bool by_row = !addend.is_none() && addend.attr("ndim").cast<int>() == 2;
  const Tensor bias = call.optional("bias", addend, x.type,
                                    by_row ? Shape{x.rows, weight.rows} : Shape{weight.rows});
  const Tensor out = Call::empty(x, x.type, {x.rows, weight.rows});
  Cpu::run(call, x,
           cpu::LinearArgs{x.dtype(),
                           x.rows,
                           x.width,
                           weight.rows,
                           x,
                           weight.data,
                           weight.column_stride,
                           weight.stride,
                           {bias.data, by_row ? weight.rows : 0},
                           relu,
                           out.data});
  return out.object;
}

// (grad.T @ x, the sum of the rows of grad if that is wanted)
inline py::tuple linear_gradients(py::handle gradient, py::handle features, bool with_bias) {
  const py::object device = device_of(features, Cpu::kDeviceType);
  Call call(device);
  const Tensor x = tall_matrix(call, "x", features, py::len(features));
  const Tensor grad = tall_matrix(call, "grad", gradient, x.rows);
  if (grad.type != x.type) throw py::type_error("x and its gradient differ in dtype");
  const Tensor d_weight = Call::empty(x, x.type, {grad.width, x.width});
  const Tensor d_bias = Call::empty(x, x.type, {with_bias ? grad.width : 0});
  Cpu::run(call, x,
           cpu::OuterArgs{x.dtype(), x.rows, grad, x, grad.width, x.width, d_weight.data,
                          with_bias ? d_bias.data : nullptr});
  return py::make_tuple(d_weight.object, d_bias.object);
}

}  // namespace gcn::python
