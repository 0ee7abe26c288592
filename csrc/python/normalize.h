// Normalises fixed weights on the CPU.
#pragma once

#include "../cpu/normalize.h"
#include "cpu.h"

namespace gcn::python {

// The fields of Values in gcn_ext/_graph/weights.py, or None if a degree has no square root.
// `rows` is the CSR of `edges` by target or, if `reverse`, by source.
inline py::object normalize(const PreparedCsr<Cpu>& rows, const PreparedEdges<Cpu>& edges,
                            py::handle edge_weight, py::handle dtype, int normalization,
                            int self_loops, double loop_weight, bool mean, bool reverse) {
  const Csr& csr = rows.csr;
  const auto kind = static_cast<cpu::Normalization>(normalization);
  const auto loops_kind = static_cast<cpu::SelfLoops>(self_loops);
  const bool symmetric = kind == cpu::Normalization::kSymmetric;
  const bool has_loops = loops_kind != cpu::SelfLoops::kNone;
  if (csr.entries != edges.count || csr.rows != (reverse ? edges.sources : edges.targets) ||
      ((symmetric || has_loops) && edges.sources != edges.targets)) {
    throw py::value_error("the kernels cannot normalise these edges by this rule");
  }
  const Type type = dtype.is(torch->dtype_of(Type::kFloat64)) ? Type::kFloat64 : Type::kFloat32;
  const Tensor weight = Call(rows.device).optional("edge_weight", edge_weight, type, {csr.entries});
  const Tensor row_scale = Call::empty(rows.col, type, {csr.rows});
  const auto per_row = [&](bool wanted) {
    return wanted ? Call::empty(row_scale, type, {csr.rows}) : Tensor();
  };
  const Tensor column_scale = symmetric && !mean ? row_scale : per_row(symmetric);
  const Tensor loops = per_row(has_loops), diagonal = per_row(has_loops);
  const Tensor values = Call::empty(row_scale, type, {csr.entries});
  const cpu::NormalizeArgs args = {values.dtype(),
                                   csr,
                                   reverse ? edges.source() : edges.target(),
                                   reverse ? edges.target() : edges.source(),
                                   weight.data,
                                   kind,
                                   loops_kind,
                                   loop_weight,
                                   mean,
                                   row_scale.data,
                                   column_scale.data,
                                   loops.data,
                                   diagonal.data,
                                   values.data};
  const cpu::Normalized found = threaded([&](int threads) { return cpu::run(args, threads); });
  if (found.has_negative_degree) return py::none();
  const auto or_none = [](const Tensor& t) { return t.object ? t.object : py::none(); };
  py::object factors = py::none();
  if (!weight.object && !found.has_repeated_loops && loops_kind != cpu::SelfLoops::kOutside) {
    factors = py::make_tuple(row_scale.object, or_none(column_scale), or_none(loops));
  }
  return py::make_tuple(values.object, or_none(diagonal), factors);
}

}  // namespace gcn::python
