// Reads a CPU tensor of any type and shape through DLPack, in one call where its attributes would
// take six. A batch of small graphs has thousands of tensors.
#pragma once

#include <cstring>

#include "../cpu/concatenate.h"
#include "tensor.h"

namespace gcn::python {

struct Strided {
  const char* data;
  int dimensions, kind, bytes;  // `kind` is DLPack's code, as for integers or floats
  int64_t shape[cpu::kMostDimensions], strides[cpu::kMostDimensions];

  static constexpr int kSigned = 0, kComplex = 5, kBool = 6;
};

class StridedReader {
  // The layouts of DLTensor and DLPackExchangeAPI, which version 1 of the standard fixes.
  struct Described {
    const char* data;
    int32_t device_type, device_id, dimensions;
    uint8_t kind, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
  };
  struct Exchange {
    uint32_t major, minor;
    void* unused[4];
    int (*describe)(void* object, Described* out);
  };
  static constexpr int32_t kCpu = 1, kPinned = 3;

  const Exchange* exchange_ = nullptr;
  py::object to_capsule_;  // for a release of torch without that interface

 public:
  StridedReader() {
    static PyObject* const name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
    const py::object capsule = py::getattr(torch->tensor, name, py::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) {
      exchange_ =
          static_cast<Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    }
    if (!exchange_ || exchange_->major != 1 || !exchange_->describe) {
      to_capsule_ = py::module_::import("torch.utils.dlpack").attr("to_dlpack");
    }
  }

  // A shuffled dataset's tensors are in no cache. The word after the object's header points to
  // torch's own description of one; if a release moves it, a useless prefetch does no harm.
  void prefetch(PyObject* tensor) const {
    if (!py::type::handle_of(tensor).is(torch->tensor)) return;
    uintptr_t description;
    std::memcpy(&description, tensor + 1, sizeof description);
    for (int line = 0; line < 3; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(description + 64 * line));
    }
  }

  // False unless it is a plain tensor whose memory holds its values, and which has no gradient.
  bool read(py::handle tensor, Strided& out) const {
    if (!py::type::handle_of(tensor).is(torch->tensor)) return false;
    Described own;
    const Described* found = &own;
    py::object capsule;
    if (to_capsule_) {
      capsule =
          py::reinterpret_steal<py::object>(PyObject_CallOneArg(to_capsule_.ptr(), tensor.ptr()));
      found = capsule ? static_cast<Described*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))
                      : nullptr;
    } else if (exchange_->describe(tensor.ptr(), &own) != 0) {
      found = nullptr;
    }
    if (!found) return PyErr_Clear(), false;  // it is sparse, say
    const Described& t = *found;
    if ((t.device_type != kCpu && t.device_type != kPinned) || t.kind == Strided::kComplex ||
        t.dimensions > cpu::kMostDimensions || t.bits % 8 || t.lanes != 1 ||
        (t.dimensions && !t.strides)) {
      return false;
    }
    out.dimensions = t.dimensions, out.kind = t.kind, out.bytes = t.bits / 8;
    bool is_empty = false;
    for (int d = 0; d < t.dimensions; ++d) {
      out.shape[d] = t.shape[d], out.strides[d] = t.strides[d];
      is_empty |= t.shape[d] == 0;
    }
    if (!t.data && !is_empty) return false;  // freed, or zeros that were never written
    out.data = t.data ? t.data + t.byte_offset : nullptr;
    if (t.kind == Strided::kSigned || t.kind == Strided::kBool) return true;
    static const Name requires_grad("requires_grad");
    return requires_grad.of(tensor).ptr() == Py_False &&
           torch->is_neg.call(tensor).ptr() == Py_False;
  }
};

}  // namespace gcn::python
