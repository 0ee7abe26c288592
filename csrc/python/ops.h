// What both back ends offer.
#pragma once

#include "attention.h"
#include "gather_sum.h"
#include "head_dots.h"
#include "messages.h"
#include "softmax.h"
#include "spmm.h"
#include "statistics.h"

namespace gcn::python {

// Returns the class Matrix.
template <class Backend>
auto bind_ops(py::module_ m) {
  if (!torch) torch = new Torch;
  bind_graph<Backend>(m);
  m.def("reduce", reduce<Backend>);
  m.def("reduce_backward", reduce_backward<Backend>);
  m.def("reduce_weight_gradient", reduce_weight_gradient<Backend>);
  m.def("head_dots", head_dots<Backend>);
  m.def("gather_sum", gather_sum<Backend>);
  m.def("softmax", softmax<Backend>);
  m.def("softmax_backward", softmax_backward<Backend>);
  m.def("summarise", summarise<Backend>);
  m.def("summarise_backward", summarise_backward<Backend>);
  m.def("winners", winners<Backend>);
  m.def("award", award<Backend>);
  m.def("attention", attention<Backend>);
  m.def("attention_backward", attention_backward<Backend>);
  return bind_spmm<Backend>(m);
}

}  // namespace gcn::python
