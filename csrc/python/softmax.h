#pragma once

#include "graph.h"

namespace gcn::python {

// In the type of sums.
template <class Backend>
py::object softmax(PreparedCsr<Backend>& pattern, py::handle given) {
  Call call(pattern.device);
  const Csr& csr = pattern.csr;
  // The kernels read a converted copy, so the alignment of this one must not count.
  const Tensor read = Call(pattern.device).features("scores", given, csr.entries);
  const Shape shape = {csr.entries, read.width};
  const Tensor scores = call.array("scores", read.object, sums_of(read.dtype()), shape);
  const Tensor out = Call::empty(scores, scores.type, shape);
  if (scores.width == 0) return out.object;
  if (scores.width > 1 << 20)
    throw py::value_error(formatted("scores has {} heads; the limit is {}", scores.width, 1 << 20));
  const Tensor statistics = Call::empty(scores, scores.type, {csr.rows, 2 * scores.width});
  Backend::run(
      call, pattern,
      SoftmaxArgs{scores.dtype(), scores.width, csr, scores.data, statistics.data, out.data});
  return out.object;
}

}  // namespace gcn::python
