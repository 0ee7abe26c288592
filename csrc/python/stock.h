// The check that gcn_ext/_stock.py makes on every call of a layer, of a hundred attributes or so.
#pragma once

#include "tensor.h"

namespace gcn::python {

inline py::object attribute_or_none(py::handle owner, py::handle name) {
  PyObject* const found = PyObject_GetAttr(owner.ptr(), name.ptr());
  if (!found) PyErr_Clear();
  return found ? py::reinterpret_steal<py::object>(found) : py::none();
}

// Half of all bindings are a function's code, which needs no look-up.
inline bool is_bound(PyObject* owner, PyObject* name, PyObject* value) {
  static PyObject* const code = PyUnicode_InternFromString("__code__");
  if (name == code && PyFunction_Check(owner)) return PyFunction_GET_CODE(owner) == value;
  return attribute_or_none(owner, name).ptr() == value;
}

// Whether each (owner, name, value) of `bindings` has getattr(owner, name) is value, each
// (owner, name) of `empty` is false, where None stands for the module, and `own` lacks each of
// `methods`.
inline bool holds(const py::tuple& bindings, const py::tuple& empty, const py::tuple& methods,
                  py::handle module, const py::dict& own) {
  const auto parts = [](py::handle tuple, Py_ssize_t count) {
    if (!PyTuple_Check(tuple.ptr()) || PyTuple_GET_SIZE(tuple.ptr()) != count) {
      throw py::type_error("a binding or a place has the wrong length");
    }
    return PySequence_Fast_ITEMS(tuple.ptr());
  };
  for (const py::handle each : bindings) {
    PyObject** const part = parts(each, 3);
    if (!is_bound(part[0], part[1], part[2])) return false;
  }
  for (const py::handle each : empty) {
    PyObject** const part = parts(each, 2);
    const bool is_own = part[0] == Py_None;
    PyObject* const found = is_own ? PyDict_GetItem(own.ptr(), part[1]) : nullptr;
    const py::object value = found ? py::reinterpret_borrow<py::object>(found)
                                   : attribute_or_none(is_own ? module : part[0], part[1]);
    if (PyObject_IsTrue(value.ptr()) != 0) return PyErr_Clear(), false;
  }
  for (const py::handle name : methods) {
    if (PyDict_GetItem(own.ptr(), name.ptr())) return false;
  }
  return true;
}

}  // namespace gcn::python
