// gcn_ext._C. It does not link libtorch, so one binary serves every torch version.
#include "bind_cpu.h"

#ifdef GCN_EXT_WITH_CUDA
#include "bind_cuda.h"
#endif

PYBIND11_MODULE(_C, m) {
  m.attr("compiler") = __VERSION__;
  gcn::python::bind_cpu(m.def_submodule("cpu"));
#ifdef GCN_EXT_WITH_CUDA
  gcn::python::bind_cuda(m.def_submodule("cuda"));
#else
  m.attr("cuda") = pybind11::none();
#endif
}
