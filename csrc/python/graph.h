// A graph's structure, prepared for one back end. Its buffers are checked once, here. Their values
// are trusted: only gcn_ext/_native makes these objects, from edges that a survey found in range.
#pragma once

#include "call.h"

namespace gcn::python {

template <class Backend>
struct PreparedCsr {
  py::object device;
  Tensor rowptr, col, order;
  Csr csr;
  typename Backend::Plan plan;

  PreparedCsr(int32_t rows, int32_t columns, py::handle pointers, py::handle indices,
              py::handle places, py::handle launch_plan)
      : device(device_of(pointers, Backend::kDeviceType)), plan(launch_plan) {
    const Call call(device);
    const auto entries = py::int_(Tensor::rows_of(indices)).cast<int32_t>();
    rowptr = call.array("rowptr", pointers, Type::kInt32, {int64_t{rows} + 1});
    col = call.array("col", indices, Type::kInt32, {entries});
    order = call.optional("order", places, Type::kInt32, {entries});
    csr = {rows, columns, entries, rowptr.as<int32_t>(), col.as<int32_t>(), order.as<int32_t>()};
  }

  // From arrays that native code has just made, for a back end without a plan.
  PreparedCsr(py::object on, int32_t columns, Tensor pointers, Tensor indices, Tensor places)
      : device(on), rowptr(pointers), col(indices), order(places), plan(py::none()) {
    const auto rows = static_cast<int32_t>(rowptr.rows - 1),
               entries = static_cast<int32_t>(col.rows);
    csr = {rows, columns, entries, rowptr.as<int32_t>(), col.as<int32_t>(), order.as<int32_t>()};
  }
};

template <class Backend>
struct PreparedEdges {
  py::object device;
  int32_t sources, targets, count;
  Tensor index;
  typename Backend::Plan plan;

  PreparedEdges(py::handle edges, int32_t num_sources, int32_t num_targets, py::handle launch_plan)
      : device(device_of(edges, Backend::kDeviceType)),
        sources(num_sources),
        targets(num_targets),
        count(torch->shape.of(edges)[py::int_(-1)].cast<int32_t>()),
        index(Call(device).array("edges", edges, Type::kInt32, {2, count})),
        plan(launch_plan) {}

  const int32_t* source() const { return index.as<int32_t>(); }
  const int32_t* target() const { return source() + count; }
};

// A second form of a matrix without weights, as in cpu::SpmmPlan.
struct Factors {
  Tensor row, column, loops;
};

// The checked arguments of a survey, with the tensor that receives the copy.
struct Surveyed {
  py::object device;
  Tensor source, target, out;
  SurveyArgs args;

  Surveyed(const char* type, py::handle from, py::handle to, int32_t sources, int32_t targets)
      : device(device_of(from, type)) {
    const Call call(device);
    const auto edges = py::int_(Tensor::rows_of(from)).cast<int32_t>();
    source = call.indices("source", from, edges), target = call.indices("target", to, edges);
    out = Call::empty(source, Type::kInt32, {2, edges});
    args = {indices_of(source), indices_of(target), edges, sources, targets, out.as<int32_t>()};
  }
};

template <class Backend>
void bind_graph(py::module_ m) {
  using C = PreparedCsr<Backend>;
  using py::handle;
  py::class_<C, std::shared_ptr<C>>(m, "Csr", py::module_local())
      .def(py::init<int32_t, int32_t, handle, handle, handle, handle>())
      .def_property_readonly("rows", [](const C& c) { return c.csr.rows; })
      .def_property_readonly("columns", [](const C& c) { return c.csr.columns; })
      .def_property_readonly("rowptr", [](const C& c) { return c.rowptr.object; })
      .def_property_readonly("col", [](const C& c) { return c.col.object; })
      .def_property_readonly(
          "order", [](const C& c) { return c.order.object ? c.order.object : py::none(); })
      .def_property_readonly("plan", [](const C& c) { return c.plan.source; });
  py::class_<PreparedEdges<Backend>>(m, "EdgeList", py::module_local())
      .def(py::init<handle, int32_t, int32_t, handle>());
}

}  // namespace gcn::python
