// What both back ends offer.
#pragma once

#include "sddmm.h"
#include "spmm.h"

namespace gcn::python {

// Returns the class Matrix.
template <class Backend>
auto bind_ops(py::module_ m) {
  if (!torch) torch = new Torch;
  bind_graph<Backend>(m);
  m.def("sddmm", sddmm<Backend>);
  return bind_spmm<Backend>(m);
}

}  // namespace gcn::python
