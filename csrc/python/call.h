// The checks that stand between a tensor and a kernel.
//
// A tensor that does not fit goes to gcn_ext/_native/tensors.py, which converts it or words the
// error. What comes back is checked again, so memory safety rests on this file alone.
#pragma once

#include <string>

#include "tensor.h"

namespace gcn::python {

// [rows], or [rows, width].
struct Shape {
  int64_t rows, width = -1;

  bool matches(const Tensor& t) const {
    return t.rows == rows &&
           (width < 0 ? t.dimensions == 1 : t.dimensions == 2 && t.width == width);
  }
  py::tuple tuple() const {
    return width < 0 ? py::tuple(py::make_tuple(rows)) : py::tuple(py::make_tuple(rows, width));
  }
};

template <class... Values>
std::string formatted(const char* text, const Values&... values) {
  return py::str(text).format(values...);
}

// Checks the arguments of one call, all of which must be on `device`. Each Tensor that it returns
// keeps its memory alive.
class Call {
  py::handle device_;
  uintptr_t offsets_ = 16;

  template <class Fits, class Convert>
  Tensor take(const char* name, py::handle given, const Fits& fits, const Convert& convert) const {
    Tensor tensor(given, device_);
    if (fits(tensor)) return tensor;
    tensor = Tensor(convert(py::module_::import("gcn_ext._native.tensors")), device_);
    if (!fits(tensor)) throw py::type_error(formatted("the kernels cannot read {}", name));
    return tensor;
  }

 public:
  explicit Call(py::handle device) : device_(device) {}

  // In bytes, of every row of the features so far; a power of two up to 16.
  int alignment(int64_t row_bytes) const {
    const uintptr_t offsets = offsets_ | static_cast<uintptr_t>(row_bytes);
    return static_cast<int>(offsets & ~(offsets - 1));
  }

  // The features' rows are read in parts of this many bytes.
  void split_rows(int64_t bytes) { offsets_ |= static_cast<uintptr_t>(bytes); }

  // Floats of any width, with contiguous rows.
  Tensor features(const char* name, py::handle given, int64_t rows) {
    Tensor x = take(
        name, given,
        [&](const Tensor& t) {
          return t.is_float() && t.dimensions == 2 && t.rows == rows && t.has_contiguous_rows();
        },
        [&](py::handle python) { return python.attr("as_rows")(name, given, rows, device_); });
    offsets_ |= reinterpret_cast<uintptr_t>(x.data) | x.stride * size_of(x.dtype());
    return x;
  }

  // The same, of the type and width of `first`. None gives a null pointer if it is `optional`.
  Tensor features(const char* name, py::handle given, int64_t rows, const char* first_name,
                  const Tensor& first, bool optional = false) {
    if (optional && given.is_none()) return {};
    Tensor x = features(name, given, rows);
    if (x.type != first.type || x.width != first.width) {
      py::module_::import("gcn_ext._native.tensors")
          .attr("check_alike")(first_name, first.object, name, x.object);
      throw py::type_error(formatted("the kernels cannot read {}", name));
    }
    return x;
  }

  // Contiguous numbers, converted to `type`.
  Tensor array(const char* name, py::handle given, Type type, Shape shape) const {
    return take(
        name, given,
        [&](const Tensor& t) { return t.type == type && shape.matches(t) && t.is_contiguous(); },
        [&](py::handle python) {
          return python.attr("as_array")(name, given, shape.tuple(), torch->dtype_of(type),
                                         device_);
        });
  }

  // The same, or a null pointer for None.
  Tensor optional(const char* name, py::handle given, Type type, Shape shape) const {
    return given.is_none() ? Tensor() : array(name, given, type, shape);
  }

  // Node ids in either width.
  Tensor indices(const char* name, py::handle given, int64_t count) const {
    const bool narrow = torch->dtype.of(given).is(torch->dtype_of(Type::kInt32));
    return array(name, given, narrow ? Type::kInt32 : Type::kInt64, {count});
  }

  // A buffer to write to, which a converted copy could not replace.
  Tensor output(const char* name, py::handle given, Type type, Shape shape) {
    Tensor out = array(name, given, type, shape);
    if (!out.object.is(given)) throw py::type_error(formatted("cannot write to {}", name));
    if (out.is_float()) offsets_ |= reinterpret_cast<uintptr_t>(out.data);
    return out;
  }

  // A new tensor on the device of `like`.
  static Tensor empty(const Tensor& like, Type type, Shape shape) {
    Tensor out;
    if (type != like.type) {
      out.object =
          torch->new_empty.of(like.object)(shape.tuple(), py::arg("dtype") = torch->dtype_of(type));
    } else if (shape.matches(like) && like.stride == like.width && like.column_stride == 1) {
      out.object =
          checked(PyObject_CallOneArg(torch->empty_like.ptr(), like.object.ptr()));  // quicker
    } else {
      out.object = torch->new_empty.call(like.object, shape.tuple());
    }
    out.type = type, out.data = Tensor::address(out.object);
    out.dimensions = shape.width < 0 ? 1 : 2, out.rows = shape.rows;
    out.width = out.stride = shape.width < 0 ? 1 : shape.width;
    return out;
  }
};

inline Indices indices_of(const Tensor& t) { return {t.data, t.type == Type::kInt64}; }

// The device of `tensor`, which must be of the type that a back end serves.
inline py::object device_of(py::handle tensor, const char* type) {
  py::object device = torch->device.of(tensor);
  static const Name kind("type");
  if (PyUnicode_CompareWithASCIIString(kind.of(device).ptr(), type) != 0) {
    throw py::value_error(formatted("these kernels run on {}, not on {}", type, device));
  }
  return device;
}

}  // namespace gcn::python
