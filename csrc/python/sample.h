// Checks the lengths of the sampler's arrays. It checks their values itself.
//
// Nothing is prepared ahead, so the tensors may move to shared memory between calls.
#pragma once

#include "../cpu/sample.h"
#include "cpu.h"

namespace gcn::python {

inline py::object cpu_device() { return torch->module.attr("device")(Cpu::kDeviceType); }

inline Tensor cpu_vector(Type type, int64_t count) {
  const py::object device = cpu_device();
  const py::object made = torch->module.attr("empty")(
      count, py::arg("dtype") = torch->dtype_of(type), py::arg("device") = device);
  return Call(device).output("a new tensor", made, type, {count});
}

class SamplerInputs {
  py::object device_ = cpu_device();
  std::vector<Tensor> held_;

 public:
  template <class T>
  const T* array(const char* name, py::handle given, Type type, int64_t count) {
    return held_.emplace_back(Call(device_).array(name, given, type, {count})).template as<T>();
  }

  cpu::InEdges csr(py::handle rowptr, py::handle col, py::handle order, int32_t rows,
                   int32_t columns) {
    const int32_t entries = length(col);
    const auto* pointers = array<int32_t>("rowptr", rowptr, Type::kInt32, int64_t{rows} + 1);
    const auto fits = [&](const Tensor& t) {
      return t.type == Type::kInt32 && Shape{entries}.matches(t);
    };
    const Tensor sources = held_.emplace_back(col, device_),
                 ids = held_.emplace_back(order, device_);
    if (!fits(sources) || !(order.is_none() || (fits(ids) && ids.stride == sources.stride)))
      throw py::value_error("col and order must be int32 vectors of one length and stride");
    return {rows,          columns, entries, pointers, sources.as<int32_t>(), ids.as<int32_t>(),
            sources.stride};
  }

  static int32_t length(py::handle tensor) { return py::int_(py::len(tensor)).cast<int32_t>(); }
};

// Makes the int64 tensors of a sample, and then fills all of them without the GIL.
class SamplerOutputs {
  std::vector<cpu::Widening> copies_;
  std::vector<Tensor> held_;

  int64_t* allocate(int64_t count, py::list& fields) {
    fields.append(held_.emplace_back(cpu_vector(Type::kInt64, count)).object);
    return held_.back().as<int64_t>();
  }

 public:
  // [id, tree, per_hop]
  py::list of(const cpu::SampledNodes& nodes) {
    py::list fields, per_hop;
    for (const std::vector<int32_t>* values : {&nodes.id, &nodes.tree}) {
      const auto count = static_cast<int64_t>(values->size());
      copies_.push_back({values->data(), allocate(count, fields), count});
    }
    for (const int32_t count : nodes.per_hop) per_hop.append(count);
    fields.append(per_hop);
    return fields;
  }

  // [source, target, id, per_hop]
  py::list of(const std::vector<cpu::SampledEdges>& hops) {
    using Edges = cpu::SampledEdges;
    py::list fields, per_hop;
    int64_t total = 0;
    for (const Edges& hop : hops) per_hop.append(hop.count), total += hop.count;
    for (const auto field : {&Edges::source, &Edges::target, &Edges::id}) {
      int64_t* out = allocate(total, fields);
      for (const Edges& hop : hops)
        copies_.push_back({(hop.*field).get(), out, hop.count}), out += hop.count;
    }
    fields.append(per_hop);
    return fields;
  }

  void fill() const {
    threaded([&](int threads) { cpu::widen(copies_, threads); });
  }
};

inline py::object cumulate(py::handle rowptr, py::handle col, py::handle weight) {
  SamplerInputs inputs;
  const int32_t rows = std::max(SamplerInputs::length(rowptr) - 1, 0);
  const cpu::InEdges csr = inputs.csr(rowptr, col, py::none(), rows, 0);
  const double* from = inputs.array<double>("weight", weight, Type::kFloat64, csr.entries);
  const Tensor out = cpu_vector(Type::kFloat64, csr.entries);
  threaded([&](int) { cpu::cumulate(csr, from, out.as<double>()); });
  return out.object;
}

// Sorts `time` and `entries`, which has two columns, in place.
inline void sort_by_time(py::handle rowptr, py::handle time, py::handle entries) {
  SamplerInputs inputs;
  const int32_t rows = std::max(SamplerInputs::length(rowptr) - 1, 0);
  const int32_t count = SamplerInputs::length(time);
  const auto* pointers = inputs.array<int32_t>("rowptr", rowptr, Type::kInt32, int64_t{rows} + 1);
  const py::object device = cpu_device();
  const Tensor times = Call(device).output("time", time, Type::kInt64, {count});
  const Tensor pairs = Call(device).output("entries", entries, Type::kInt32, {count, 2});
  threaded([&](int threads) {
    cpu::sort_by_time({rows, 0, count, pointers, nullptr, nullptr, 0}, times.as<int64_t>(),
                      pairs.as<int32_t>(), threads);
  });
}

// `relations` are those of gcn_ext/_graph/sampling.py, each with a list in `fanouts`. `seeds` holds
// pairs of a type and its nodes. Returns the fields of each SampledNodes and each SampledEdges.
inline py::tuple sample(const py::list& node_counts, const py::list& relations,
                        const py::list& fanouts, const py::list& seeds, uint16_t hops, bool replace,
                        bool disjoint, bool induced, int32_t most_edges, int64_t key,
                        py::handle seed_times, bool latest) {
  SamplerInputs inputs;
  cpu::SampleArgs args{
      {}, {}, {}, hops, replace, disjoint, induced, most_edges, static_cast<uint64_t>(key)};
  for (const py::handle count : node_counts) {
    if (args.node_counts.emplace_back(count.cast<int32_t>()) < 0)
      throw py::value_error(formatted("a node count is {}", count));
  }
  const auto type_in = [&](py::handle given) {
    const int type = given.cast<int>();
    if (type < 0 || type >= static_cast<int>(args.node_counts.size()))
      throw py::index_error(formatted("there is no node type {}", type));
    return type;
  };
  for (const py::handle given : relations) {
    cpu::Relation relation{};
    relation.source_type = type_in(given.attr("source_type"));
    relation.target_type = type_in(given.attr("target_type"));
    relation.csr =
        inputs.csr(given.attr("rowptr"), given.attr("col"), given.attr("order"),
                   args.node_counts[relation.target_type], args.node_counts[relation.source_type]);
    if (const py::object weight = given.attr("weight"); !weight.is_none()) {
      const int32_t count = relation.csr.entries;
      relation.weight = inputs.array<double>("weight", weight, Type::kFloat64, count);
      relation.cumulative =
          inputs.array<double>("cumulative", given.attr("cumulative"), Type::kFloat64, count);
    }
    if (const py::object time = given.attr("time"); !time.is_none()) {
      if (seed_times.is_none() || !disjoint)
        throw py::value_error("edges with times need seeds with times, and disjoint trees");
      relation.time = inputs.array<int64_t>("time", time, Type::kInt64, relation.csr.entries);
    }
    for (const py::handle fanout : fanouts[args.relations.size()])
      relation.fanouts.push_back(fanout.cast<int64_t>());
    if (relation.fanouts.size() != hops) throw py::value_error("each hop needs one fanout");
    args.relations.push_back(std::move(relation));
  }
  int64_t seed_count = 0;
  for (const py::handle given : seeds) {
    const auto pair = given.cast<py::tuple>();
    const py::object type = pair[0], nodes = pair[1];
    const int32_t count = SamplerInputs::length(nodes);
    args.seeds.push_back(
        {type_in(type), inputs.array<int64_t>("seeds", nodes, Type::kInt64, count), count});
    seed_count += count;
  }
  if (!seed_times.is_none())
    args.seed_times = inputs.array<int64_t>("seed_times", seed_times, Type::kInt64, seed_count);
  args.latest = latest;

  const cpu::Sample found = threaded([&](int threads) { return cpu::sample(args, threads); });

  SamplerOutputs outputs;
  py::list nodes, edges;
  for (const cpu::SampledNodes& of_type : found.nodes) nodes.append(outputs.of(of_type));
  for (const auto& of_relation : found.edges) edges.append(outputs.of(of_relation));
  outputs.fill();
  return py::make_tuple(nodes, edges);
}

}  // namespace gcn::python
