#pragma once

#include "../gather_sum.h"
#include "graph.h"

namespace gcn::python {

// The rows of `a` and `b` are the targets of their edge lists. `in_place`, the result is `addend`.
template <class Backend>
py::object gather_sum(PreparedEdges<Backend>& of_a, py::handle first, PreparedEdges<Backend>* of_b,
                      py::handle second, bool multiplies, py::handle rows, bool relu,
                      bool in_place) {
  Call call(of_a.device);
  if (of_b && (of_b->count != of_a.count || !of_b->device.equal(of_a.device)))
    throw py::value_error("the two edge lists differ in their length or their device");
  const Tensor a = call.features("a", first, of_a.targets);
  const Tensor b = of_b ? call.features("b", second, of_b->targets, "a", a) : Tensor();
  const Tensor addend = call.features("addend", rows, of_a.count, "a", a, true);
  const Shape shape = {of_a.count, a.width};
  const Tensor out =
      in_place ? call.output("addend", rows, a.type, shape) : Call::empty(a, a.type, shape);
  Backend::run(call, of_a,
               GatherSumArgs{a.dtype(), of_a.count, a.width, a, b, of_a.target(),
                             of_b ? of_b->target() : nullptr, multiplies, addend, relu, out.data});
  return out.object;
}

}  // namespace gcn::python
