// Tells ordinary eager execution from tracing and function transforms. Every op asks on every call,
// which is why this is not in Python. tests/test_modes.py checks the private functions used here.
#pragma once

#include "tensor.h"

namespace gcn::python {

enum Route { kRegistered, kKernel, kFunction };

class Modes {
  const py::object c_ = torch->module.attr("_C");
  const py::object watchers_[3] = {c_.attr("_are_functorch_transforms_active"),
                                   c_.attr("_len_torch_dispatch_stack"),
                                   c_.attr("_get_tracing_state")};
  const py::object has_storage_ = c_.attr("_has_storage"),
                   grad_enabled_ = c_.attr("is_grad_enabled");
  const py::object forward_ad_ = py::module_::import("torch.autograd.forward_ad");
  const py::object parameter_ = torch->module.attr("nn").attr("Parameter");
  const Name level_{"_current_level"}, is_meta_{"is_meta"}, requires_grad_{"requires_grad"};

  static bool is_true(PyObject* result) { return PyObject_IsTrue(checked(result).ptr()) != 0; }

 public:
  // kRegistered unless the tensors' memory may be read with nothing watching or transforming;
  // then kFunction if autograd has to record the call. Some of `tensors` may be None.
  int route(const py::tuple& tensors) const {
    for (const py::object& watcher : watchers_) {
      if (is_true(PyObject_CallNoArgs(watcher.ptr()))) return kRegistered;
    }
    if (PyLong_AsLong(level_.of(forward_ad_).ptr()) >= 0) return kRegistered;
    bool requires_grad = false;
    for (const py::handle tensor : tensors) {
      if (tensor.is_none()) continue;
      const py::handle type = py::type::handle_of(tensor);
      if ((!type.is(torch->tensor) && !type.is(parameter_)) ||
          is_meta_.of(tensor).ptr() == Py_True ||
          !is_true(PyObject_CallOneArg(has_storage_.ptr(), tensor.ptr()))) {
        return kRegistered;
      }
      requires_grad = requires_grad || requires_grad_.of(tensor).ptr() == Py_True;
    }
    return requires_grad && is_true(PyObject_CallNoArgs(grad_enabled_.ptr())) ? kFunction : kKernel;
  }
};

inline void bind_modes(py::module_ m) {
  static const Modes* const modes = new Modes;
  m.def("route", [](const py::tuple& tensors) { return modes->route(tensors); });
}

}  // namespace gcn::python
