// Reads torch tensors through Python, so that the module needs no libtorch.
#pragma once

#include <pybind11/pybind11.h>

#include "../args.h"

namespace gcn::python {

namespace py = pybind11;

// Begins with the values of Dtype.
enum class Type : int { kFloat32, kFloat64, kFloat16, kBFloat16, kInt32, kInt64, kBool, kOther };

constexpr Type type_of(Dtype dtype) { return static_cast<Type>(dtype); }
constexpr Type sums_of(Dtype dtype) { return type_of(sum_type(dtype)); }

inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// An attribute, looked up without making a string on every call.
class Name {
  PyObject* text_;

 public:
  explicit Name(const char* text) : text_(PyUnicode_InternFromString(text)) {}
  py::object of(py::handle owner) const { return checked(PyObject_GetAttr(owner.ptr(), text_)); }

  template <class... Arguments>
  py::object call(py::handle owner, const Arguments&... arguments) const {
    PyObject* const stack[] = {owner.ptr(), arguments.ptr()...};
    return checked(PyObject_VectorcallMethod(text_, stack, 1 + sizeof...(arguments), nullptr));
  }
};

// Made when the module is imported, and never freed: Python may be gone before C++ statics are.
struct Torch {
  py::module_ module = py::module_::import("torch");
  py::object tensor = module.attr("Tensor"), strided = module.attr("strided");
  py::object get_num_threads = module.attr("get_num_threads"),
             empty_like = module.attr("empty_like");
  py::object dtypes[static_cast<int>(Type::kOther)] = {
      module.attr("float32"),  module.attr("float64"), module.attr("float16"),
      module.attr("bfloat16"), module.attr("int32"),   module.attr("int64"),
      module.attr("bool")};
  Name data_ptr{"data_ptr"}, device{"device"}, dtype{"dtype"}, is_neg{"is_neg"}, layout{"layout"},
      new_empty{"new_empty"}, shape{"shape"}, stride{"stride"};

  py::handle dtype_of(Type type) const { return dtypes[static_cast<int>(type)]; }
};

inline const Torch* torch = nullptr;

// A vector or a matrix. A vector reads as one column.
struct Tensor {
  py::object object;
  Type type = Type::kOther;  // also for a tensor whose memory does not simply hold its values
  void* data = nullptr;
  int dimensions = 0;
  int64_t rows = 0, width = 1, stride = 1, column_stride = 1;

  Tensor() = default;

  Tensor(py::handle given, py::handle device) : object(py::reinterpret_borrow<py::object>(given)) {
    if (!py::isinstance(given, torch->tensor) || !torch->layout.of(given).is(torch->strided) ||
        !torch->device.of(given).equal(device) || torch->is_neg.call(given).ptr() != Py_False) {
      return;
    }
    const py::object shape = torch->shape.of(given), strides = torch->stride.call(given);
    dimensions = static_cast<int>(PyTuple_Size(shape.ptr()));
    if (dimensions != 1 && dimensions != 2) return;
    rows = item(shape, 0), stride = item(strides, 0);
    if (dimensions == 2) width = item(shape, 1), column_stride = item(strides, 1);
    data = address(given);
    if (!data && rows > 0 && width > 0) return;  // freed, or zeros that were never written

    const py::object dtype = torch->dtype.of(given);
    int code = 0;
    while (code < static_cast<int>(Type::kOther) && !dtype.is(torch->dtypes[code])) ++code;
    type = static_cast<Type>(code);
  }

  // Python's len() is slow for a tensor.
  static int64_t rows_of(py::handle tensor) {
    const py::object shape = torch->shape.of(tensor);
    return PyTuple_Size(shape.ptr()) > 0 ? item(shape, 0) : 0;
  }

  static void* address(py::handle tensor) {
    return PyLong_AsVoidPtr(torch->data_ptr.call(tensor).ptr());
  }

  bool is_float() const { return type <= Type::kBFloat16; }
  Dtype dtype() const { return static_cast<Dtype>(type); }
  bool has_contiguous_rows() const { return rows == 0 || width <= 1 || column_stride == 1; }
  bool is_contiguous() const {
    return has_contiguous_rows() && (rows <= 1 || width == 0 || stride == width);
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  operator Rows() const { return {data, stride}; }

 private:
  static int64_t item(py::handle tuple, int index) {
    return py::handle(PyTuple_GetItem(tuple.ptr(), index)).cast<int64_t>();
  }
};

}  // namespace gcn::python
