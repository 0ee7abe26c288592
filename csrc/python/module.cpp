// gcn_ext._C. It does not link libtorch, so one binary serves every torch version.
#include "../cpu/isa.h"
#include "concatenate.h"
#include "cpu_csr.h"
#include "dense.h"
#include "dropout.h"
#include "modes.h"
#include "nearest.h"
#include "normalize.h"
#include "ops.h"
#include "relations.h"
#include "sample.h"
#include "stock.h"

#ifdef GCN_EXT_WITH_CUDA
#include "cuda_csr.h"
#endif

namespace gcn::python {
namespace {

void bind_cpu(py::module_ m) {
  m.def("supported_isas", [] {
    py::list names;
    for (int i = cpu::supported_isas(); i-- > 0;) names.append(cpu::kIsas[i].name);
    return names;
  });
  m.def("active_isa", [] { return cpu::kIsas[cpu::active_isa()].name; });
  m.def("activate_isa", [](const std::string& name) {
    for (int i = 0; i < cpu::supported_isas(); ++i) {
      if (name == cpu::kIsas[i].name) return cpu::activate_isa(i);
    }
    throw std::invalid_argument("this CPU does not run " + name);
  });

  m.def("survey", cpu_survey);
  m.def("same_indices", same_indices);
  m.def("same_edges", same_edges);
  m.def("compress", compress);
  m.def("normalize", normalize);
  m.def("concatenate", concatenate);
  m.def("pluck", pluck);
  m.def("owners", owners);
  m.def("nearest", nearest);
  m.def("sample", sample);
  m.def("cumulate", cumulate);
  m.def("sort_by_time", sort_by_time);
  m.def("dropout", dropout);
  m.def("linear", linear);
  m.def("rowwise", rowwise);
  m.def("linear_gradients", linear_gradients);
  m.def("relation_product", relation_product);
  m.def("relation_outer", relation_outer);
  m.def("moments", moments);
  m.def("has_zero_rows", has_zero_rows);
  m.def("is_finite", is_finite_matrix);
  m.def("prefer_huge_pages", prefer_huge_pages);
  m.def("add_into", add_into);
  m.def("nonzeros", nonzeros);
  m.def("is_amd", cpu::is_amd);
  bind_ops<Cpu>(m).def_property_readonly(
      "is_grouped", [](const Matrix<Cpu>& matrix) { return matrix.layout.is_grouped; });
}

}  // namespace
}  // namespace gcn::python

PYBIND11_MODULE(_C, m) {
  m.attr("compiler") = __VERSION__;
  gcn::python::bind_cpu(m.def_submodule("cpu"));
  gcn::python::bind_modes(m);
  m.def("holds", gcn::python::holds);
#ifdef GCN_EXT_WITH_CUDA
  gcn::python::bind_cuda(m.def_submodule("cuda"));
#else
  m.attr("cuda") = pybind11::none();
#endif
}
