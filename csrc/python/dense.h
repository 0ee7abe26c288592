// The CPU's dense kernels.
#pragma once

#include <algorithm>

#include "../cpu/live_rows.h"
#include "../cpu/memory.h"
#include "cpu.h"

namespace gcn::python {

inline bool is_finite(const Tensor& x) {
  return cpu::is_finite(x.data, x.dtype(), x.rows, x.width, x.stride, x.column_stride);
}

// A call whose first tensor, a matrix of float32 or float64, sets the type of the others.
class DenseCall {
  const py::object device_;

 public:
  Call call;
  Tensor x;

  explicit DenseCall(py::handle given, bool contiguous = false)
      : device_(device_of(given, Cpu::kDeviceType)),
        call(device_),
        x(call.features("x", given, Tensor::rows_of(given))) {
    if (x.type != sums_of(x.dtype()) || x.width == 0)
      throw py::type_error("x must be float32 or float64, and have features");
    if (x.rows > INT32_MAX) throw py::value_error("x has too many rows");
    if (contiguous) x = call.array("x", given, x.type, {x.rows, x.width});
  }

  cpu::Dense dense() const { return {x.dtype(), x.rows, x.width, x}; }

  // With as many rows as `x`, but for the last `missing`.
  Tensor matrix(const char* name, py::handle given, int64_t width = -1, int64_t missing = 0) {
    Tensor other = call.features(name, given, x.rows - missing);
    if (other.type != x.type || other.width == 0 || (width >= 0 && other.width != width))
      throw py::type_error(formatted("{} does not match x in dtype or width", name));
    return other;
  }

  // [outputs, the width of x], with any strides.
  Tensor weight(py::handle given) const {
    const Shape shape = {Tensor::rows_of(given), x.width};
    const Tensor as_given(given, device_);
    if (shape.rows == 0) throw py::value_error("weight has no outputs");
    if (as_given.type == x.type && shape.matches(as_given)) return as_given;
    return call.array("weight", given, x.type, shape);
  }

  Tensor empty(Shape shape) const { return Call::empty(x, x.type, shape); }

  static cpu::LiveRows live_rows(const Tensor& of, int threads) {
    return {of, of.dtype(), of.rows, of.width, threads};
  }
};

// relu?(x @ weight.T + bias + addend). The addend may lack its last rows, which count as zeros.
inline py::object linear(py::handle x, py::handle weights, py::handle row, py::handle rows,
                         bool relu) {
  DenseCall job(x);
  const Tensor weight = job.weight(weights);
  const int64_t width = weight.rows;
  const Tensor bias = job.call.optional("bias", row, job.x.type, {width});
  const int64_t added = rows.is_none() ? 0 : std::min(Tensor::rows_of(rows), job.x.rows);
  const Tensor addend =
      rows.is_none() ? Tensor() : job.matrix("addend", rows, width, job.x.rows - added);
  const Tensor out = job.empty({job.x.rows, width});
  const cpu::Weight transposed = {weight.data, job.x.width, width, weight.column_stride,
                                  weight.stride};
  const auto multiply = [&](int64_t first, int64_t last, Rows more, int threads) {
    const int64_t size = size_of(job.x.dtype()), stride = job.x.stride;
    const cpu::Dense part = {job.x.dtype(), last - first, job.x.width,
                             Rows{job.x.as<char>() + first * stride * size, stride}};
    cpu::LiveRows live(part.values, part.dtype, part.rows, part.width, threads);
    if (!live.is_all() && !is_finite(weight)) live = cpu::LiveRows(part.rows);
    void* const to = out.as<char>() + first * width * size;
    cpu::run(cpu::LinearArgs{part, transposed, bias.data, more, relu, to}, live, threads);
  };
  threaded([&](int threads) {
    cpu::prefer_huge_pages(out.data, out.rows * width * size_of(out.dtype()));
    if (added > 0) multiply(0, added, addend, threads);
    if (added < out.rows) multiply(added, out.rows, {}, threads);
  });
  return out.object;
}

// (grad.T @ x, the sum of the rows of grad if that is wanted, and grad @ weight if there is one).
// They share one search for rows of zeros.
inline py::tuple linear_gradients(py::handle gradient, py::handle x, bool with_bias,
                                  py::handle weights) {
  DenseCall job(x);
  const Tensor grad = job.matrix("grad", gradient);
  const Tensor weight = weights.is_none() ? Tensor() : job.weight(weights);
  if (weight.object && weight.rows != grad.width) throw py::value_error("grad does not fit weight");
  const Tensor d_weight = job.empty({grad.width, job.x.width});
  const Tensor d_bias = job.empty({with_bias ? grad.width : 0});
  const Tensor d_x = weight.object ? job.empty({job.x.rows, job.x.width}) : Tensor();
  const cpu::OuterArgs outer = {grad, grad.width, job.dense(), d_weight.data,
                                with_bias ? d_bias.data : nullptr};
  const cpu::Weight as_it_is = {weight.data, grad.width, job.x.width, weight.stride,
                                weight.column_stride};
  const cpu::Dense left = {grad.dtype(), grad.rows, grad.width, grad};
  threaded([&](int threads) {
    const cpu::LiveRows live = job.live_rows(grad, threads);
    cpu::run(outer, live, threads);
    if (weight.data)
      cpu::run(cpu::LinearArgs{left, as_it_is, {}, {}, false, d_x.data}, live, threads);
  });
  return py::make_tuple(d_weight.object, d_bias.object, d_x.object ? d_x.object : py::none());
}

// (out, sums, passes) of cpu::RowwiseArgs, whose stages `chain` lists in their order there. A
// norm's `vectors` are its mean, scale, weight and bias. A ReLU without a norm that `keeps_signs`
// gives the passes, and its gradient takes them in place of x.
inline py::tuple rowwise(const std::tuple<int, double, int, double, double, uint64_t>& chain,
                         py::handle given, py::handle gradient, const py::tuple& vectors,
                         bool keeps_signs) {
  using cpu::Activation, cpu::Norm;
  const auto [norm, eps, activation, slope, rate, key] = chain;
  const bool is_forward = gradient.is_none();
  const bool has_passes = !norm && activation == static_cast<int>(Activation::kRelu) && keeps_signs;
  DenseCall job(has_passes && !is_forward ? gradient : given);
  const Tensor& x = job.x;
  cpu::RowwiseArgs args = {x.dtype(), x.rows,
                           x.width,   static_cast<Norm>(norm),
                           eps,       static_cast<Activation>(activation),
                           slope,     rate,
                           key,       x};
  if (norm < 0 || args.norm > Norm::kRows || activation < 0 ||
      args.activation > Activation::kSoftplus || !(rate >= 0 && rate <= 1) ||
      (!norm && !activation && (is_forward || rate == 0))) {
    throw py::value_error("no such chain");
  }
  if (x.rows == 0) throw py::value_error("x has no rows");
  const Tensor grad = job.call.optional("grad", gradient, x.type, {x.rows, x.width});
  Tensor rows[4], passes;
  for (int i = args.norm == Norm::kRows ? 2 : 0; norm && i < 4; ++i)
    rows[i] = job.call.array("a norm's vector", vectors[i], x.type, {x.width});
  if (const Shape words = {(x.rows * ((x.width + 7) / 8) + 3) / 4}; has_passes) {
    passes = is_forward ? Call::empty(x, Type::kInt32, words)
                        : job.call.array("passes", given, Type::kInt32, words);
  }
  args.mean = rows[0].data, args.scale = rows[1].data;
  args.weight = rows[2].data, args.bias = rows[3].data;
  const Tensor out = job.empty({x.rows, x.width});
  const Tensor sums = norm && !is_forward ? job.empty({2, x.width}) : Tensor();
  args.grad = grad.data, args.passes = passes.as<uint8_t>();
  args.out = out.data, args.sums = sums.data;
  Cpu::run(job.call, job, args);
  const auto or_none = [](const Tensor& t) { return t.object ? t.object : py::none(); };
  return py::make_tuple(out.object, or_none(sums), or_none(passes));
}

// (mean, variance)
inline py::tuple moments(py::handle given) {
  const DenseCall job(given, true);
  const Tensor& x = job.x;
  if (x.rows == 0) throw py::value_error("x has no rows");
  const Tensor mean = job.empty({x.width}), variance = job.empty({x.width});
  Cpu::run(job.call, job,
           cpu::MomentsArgs{x.dtype(), x.rows, x.width, x.data, mean.data, variance.data});
  return py::make_tuple(mean.object, variance.object);
}

inline bool has_zero_rows(py::handle matrix) {
  const DenseCall job(matrix);
  return cpu::has_zero_rows(job.x, job.x.dtype(), job.x.rows, job.x.width);
}

inline bool is_finite_matrix(py::handle matrix) {
  const Tensor as_given(matrix, device_of(matrix, Cpu::kDeviceType));
  const bool is_readable = as_given.type == Type::kFloat32 || as_given.type == Type::kFloat64;
  return is_finite(is_readable ? as_given : DenseCall(matrix).x);
}

// For a new tensor that torch is about to fill.
inline void prefer_huge_pages(py::handle tensor) {
  cpu::prefer_huge_pages(Tensor::address(tensor), tensor.attr("nbytes").cast<int64_t>());
}

inline void add_into(py::handle into, py::handle matrix) {
  DenseCall job(matrix);
  const Tensor& x = job.x;
  const Tensor total = job.call.output("total", into, x.type, {x.rows, x.width});
  threaded([&](int threads) {
    cpu::add_live_rows({x.dtype(), x.rows, x.width, x, total.data}, threads);
  });
}

// (each one's column and row as an edge list, their values), or None as for cpu::find_nonzeros.
inline py::object nonzeros(py::handle matrix, int64_t rarity) {
  const DenseCall job(matrix);
  const cpu::Dense x = job.dense();
  if (rarity < 1 || x.width > INT32_MAX)
    throw py::value_error("the rarity or the width is out of range");
  const auto parts = threaded([&](int threads) {
    return cpu::find_nonzeros(x.values, x.dtype, x.rows, x.width, rarity, threads);
  });
  if (!parts) return py::none();
  int64_t count = 0, done = 0;
  for (const cpu::Nonzeros& part : *parts) count += part.row.size();
  const Tensor index = Call::empty(job.x, Type::kInt32, {2, count}), values = job.empty({count});
  for (const cpu::Nonzeros& part : *parts) {
    std::copy(part.column.begin(), part.column.end(), index.as<int32_t>() + done);
    std::copy(part.row.begin(), part.row.end(), index.as<int32_t>() + count + done);
    std::copy(part.value.begin(), part.value.end(), values.as<char>() + done * size_of(x.dtype));
    done += part.row.size();
  }
  return py::make_tuple(index.object, values.object);
}

}  // namespace gcn::python
