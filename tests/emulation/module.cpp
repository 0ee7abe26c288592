// The product's own CUDA bindings, over the emulation.
#include "cuda_on_cpu.h"
#include "python/cuda_csr.h"

PYBIND11_MODULE(emulated_cuda, m) {
  using emulation::Settings;
  gcn::python::bind_cuda(m);
  pybind11::class_<Settings>(m, "Settings")
      .def_readwrite("reverse", &Settings::reverse)
      .def_readwrite("fail", &Settings::fail)
      .def_readwrite("driver", &Settings::driver)
      .def_readonly("device", &Settings::device)
      .def_readonly("stream", &Settings::stream)
      .def_readonly("launches", &Settings::launches);
  m.attr("settings") =
      pybind11::cast(&emulation::settings, pybind11::return_value_policy::reference);
}
