#pragma once

#include "graph.h"

namespace gcn::python {

template <class Backend>
py::object sddmm(PreparedEdges<Backend>& edges, py::handle of_targets, py::handle of_sources) {
  Call call(edges.device);
  const Tensor a = call.features("a", of_targets, edges.targets);
  const Tensor b = call.features("b", of_sources, edges.sources, "a", a);
  const Tensor out = Call::empty(a, sums_of(a.dtype()), {edges.count});
  Backend::run(
      call, edges,
      SddmmArgs{a.dtype(), edges.count, edges.source(), edges.target(), a, b, a.width, out.data});
  return out.object;
}

}  // namespace gcn::python
