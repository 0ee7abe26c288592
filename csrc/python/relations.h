// The CPU's products over relations.
#pragma once

#include "../cpu/relations.h"
#include "dense.h"

namespace gcn::python {

// Checks a Walk of gcn_ext/_graph/relations.py, and the features that its columns name. As with a
// CSR, the indices themselves are trusted.
class RelationCall : public DenseCall {
  Tensor start_, row_, col_, value_, rowptr_;

 public:
  cpu::Walk walk;

  RelationCall(const py::tuple& parts, py::handle features) : DenseCall(features) {
    const auto size = [&](int place) {
      return static_cast<int32_t>(Tensor::rows_of(parts[place]));
    };
    const int32_t relations = size(0) - 1, edges = size(1), rows = size(4) - 1;
    if (relations < 0 || rows < 0 || parts[5].cast<int64_t>() != x.rows)
      throw py::value_error("x does not have a row for each node");
    start_ = call.array("start", parts[0], Type::kInt32, {size(0)});
    row_ = call.array("row", parts[1], Type::kInt32, {edges});
    col_ = call.array("col", parts[2], Type::kInt32, {edges});
    value_ = call.optional("value", parts[3], x.type, {edges});
    rowptr_ = call.array("rowptr", parts[4], Type::kInt32, {size(4)});
    walk = {relations,
            rows,
            edges,
            start_.as<int32_t>(),
            row_.as<int32_t>(),
            col_.as<int32_t>(),
            value_.data,
            rowptr_.as<int32_t>()};
  }

  // Of contiguous weights, which are [relations, blocks, inner, width] or, if `interleaved`,
  // [inner, relations, blocks, width].
  cpu::BlockLayout layout(int64_t blocks, int64_t inner, int64_t width, bool interleaved) const {
    if (blocks < 1 || inner < 1 || width < 1) throw py::value_error("the weights are empty");
    const int64_t block = interleaved ? width : inner * width;
    const int64_t row = interleaved ? walk.relations * blocks * width : width;
    return {blocks, inner, width, blocks * block, block, row, 1};
  }

  // Those weights as a matrix.
  Shape shape_of(const cpu::BlockLayout& of) const {
    return {walk.relations * of.blocks * of.inner, of.width};
  }
};

// cpu::RelationArgs. `sizes` are those of the weights as they lie, before they are `transposed`.
inline py::object relation_product(const py::tuple& walk, py::handle x, py::handle weights,
                                   std::tuple<int64_t, int64_t, int64_t> sizes, bool interleaved,
                                   bool transposed) {
  const RelationCall job(walk, x);
  const auto [blocks, inner, width] = sizes;
  cpu::BlockLayout layout = job.layout(blocks, inner, width, interleaved);
  const Tensor weight = job.call.array("weight", weights, job.x.type, job.shape_of(layout));
  if (transposed) std::swap(layout.inner, layout.width), std::swap(layout.row, layout.column);
  if (job.x.width != blocks * layout.inner) throw py::value_error("x does not fit the weights");
  const Tensor out = job.empty({job.walk.rows, blocks * layout.width});
  const cpu::RelationArgs args = {job.walk, job.dense(), layout, weight.data, out.data};
  threaded([&](int threads) { cpu::run(args, threads); });
  return out.object;
}

// cpu::RelationOuterArgs
inline py::object relation_outer(const py::tuple& walk, py::handle x, py::handle other,
                                 int64_t blocks, bool interleaved) {
  RelationCall job(walk, x);
  const Tensor y = job.call.features("y", other, job.walk.rows);
  if (y.type != job.x.type || blocks < 1 || job.x.width % blocks || y.width % blocks)
    throw py::value_error("x and y do not match in dtype or blocks");
  const auto layout = job.layout(blocks, job.x.width / blocks, y.width / blocks, interleaved);
  const Tensor out = job.empty(job.shape_of(layout));
  const cpu::Dense right = {y.dtype(), y.rows, y.width, y};
  const cpu::RelationOuterArgs args = {job.walk, job.dense(), right, layout, out.data};
  threaded([&](int threads) { cpu::run(args, threads); });
  return out.object;
}

}  // namespace gcn::python
