// Joins the tensors of a batch's graphs. Whatever does not fit gives None, and gcn_ext/pyg/_batches
// then words the error or leaves the attribute to PyG.
#pragma once

#include <vector>

#include "cpu.h"
#include "dlpack.h"

namespace gcn::python {

// A new tensor of int64 on the CPU.
struct Integers {
  py::object object;
  int64_t* data;

  explicit Integers(Shape shape) {
    static const py::handle like =
        torch->module
            .attr("empty")(0, py::arg("dtype") = torch->dtype_of(Type::kInt64),
                           py::arg("device") = "cpu")
            .release();
    object = torch->new_empty.call(like, shape.tuple());
    data = static_cast<int64_t*>(Tensor::address(object));
  }
};

// Null unless `given` is a contiguous vector of int64.
inline const int64_t* read_integers(const StridedReader& reader, py::handle given, int64_t& count) {
  Strided t;
  if (!reader.read(given, t) || t.kind != Strided::kSigned || t.bytes != 8 || t.dimensions != 1 ||
      (t.shape[0] > 1 && t.strides[0] != 1)) {
    return nullptr;
  }
  count = t.shape[0];
  return reinterpret_cast<const int64_t*>(t.data);
}

// [each[key] for each in owners], where an owner that is not a dict stands for its __dict__.
// A shuffled dataset is in no cache, so each step is taken for a group of owners at once, and their
// loads overlap.
inline py::list pluck(const py::list& given, py::handle key) {
  constexpr Py_ssize_t kGroup = 16;
  const py::tuple owners(given);
  const Py_ssize_t count = PyTuple_GET_SIZE(owners.ptr());
  py::list out(count);
  for (Py_ssize_t first = 0; first < count; first += kGroup) {
    const Py_ssize_t size = std::min(kGroup, count - first);
    PyObject** const group = PySequence_Fast_ITEMS(owners.ptr()) + first;
    py::object dicts[kGroup];
    for (Py_ssize_t i = 0; i < size; ++i) {
      dicts[i] = PyDict_CheckExact(group[i]) ? py::reinterpret_borrow<py::object>(group[i])
                                             : checked(PyObject_GenericGetDict(group[i], nullptr));
    }
    for (Py_ssize_t i = 0; i < size; ++i) {
      const auto* dict = reinterpret_cast<const PyDictObject*>(dicts[i].ptr());
      __builtin_prefetch(dict->ma_values);
      for (int line = 0; line < 3; ++line) {
        __builtin_prefetch(reinterpret_cast<const char*>(dict->ma_keys) + 64 * line);
      }
    }
    for (Py_ssize_t i = 0; i < size; ++i) {
      PyObject* const value = PyDict_GetItemWithError(dicts[i].ptr(), key.ptr());
      if (!value && !PyErr_Occurred()) PyErr_SetObject(PyExc_KeyError, key.ptr());
      if (!value) throw py::error_already_set();
      __builtin_prefetch(reinterpret_cast<const char*>(value) - 32);  // where its __dict__ may be
      Py_INCREF(value);
      PyList_SET_ITEM(out.ptr(), first + i, value);
    }
  }
  return out;
}

// The pieces of one attribute, checked against the first.
class Pieces {
  Strided first_;
  int dim_;

 public:
  std::vector<cpu::Piece> found;
  py::handle like;

  explicit Pieces(int dim) : dim_(dim) {}
  const Strided& first() const { return first_; }
  int dim() const { return dim_; }

  bool fits(py::handle tensor, const Strided& t) {
    if (!like) {
      const int dimensions = std::max(t.dimensions, 1);  // numbers are joined into a vector
      like = tensor, first_ = t, dim_ += dim_ < 0 ? dimensions : 0;
      return dim_ >= 0 && dim_ < dimensions;
    }
    bool same =
        t.dimensions == first_.dimensions && t.kind == first_.kind && t.bytes == first_.bytes;
    for (int d = 0; same && d < t.dimensions; ++d)
      same = d == dim_ || t.shape[d] == first_.shape[d];
    return same;
  }

  void add(const Strided& t, int64_t start, int64_t length) {
    cpu::Piece& piece = found.emplace_back();
    piece.data = start && t.data ? t.data + start * t.strides[dim_] * t.bytes : t.data;
    piece.length = length;
    std::copy_n(t.strides, t.dimensions, piece.strides);
  }
};

// Each of `values` is a tensor, or the number of a graph that `cuts` marks in `packed`. One or two
// vectors in `first_nodes` make them node ids, as in ConcatenateArgs, which may be `limited` to
// their own graph's. Returns (the joined tensor, where each piece starts, what each was shifted
// by).
inline py::object concatenate(const py::list& given, py::handle packed, py::handle cuts, int dim,
                              const py::tuple& first_nodes, bool limited) {
  const py::tuple values(given);  // which no other thread can change
  const auto count = static_cast<int64_t>(values.size());
  const StridedReader reader;
  Pieces pieces(dim);
  pieces.found.reserve(count);
  Strided whole, own;
  int64_t num_cuts = 0;
  const int64_t* const cut = read_integers(reader, cuts, num_cuts);
  if (cut && !(reader.read(packed, whole) && whole.dimensions && pieces.fits(packed, whole))) {
    return py::none();
  }
  for (int64_t g = 0; g < count; ++g) {
    constexpr int64_t kAhead = 6;
    if (g + kAhead < count) reader.prefetch(PyTuple_GET_ITEM(values.ptr(), g + kAhead));
    const py::handle value = PyTuple_GET_ITEM(values.ptr(), g);
    if (PyLong_CheckExact(value.ptr())) {
      const auto graph = value.cast<int64_t>();
      if (!cut || graph < 0 || graph >= num_cuts - 1) return py::none();
      const int64_t start = cut[graph], end = cut[graph + 1];
      if (start < 0 || end < start || end > whole.shape[pieces.dim()]) return py::none();
      pieces.add(whole, start, end - start);
    } else {
      if (!reader.read(value, own) || !pieces.fits(value, own)) return py::none();
      pieces.add(own, 0, own.dimensions ? own.shape[pieces.dim()] : 1);
    }
  }
  if (count == 0) return py::none();

  const Strided& first = pieces.first();
  const Integers starts({count + 1});
  starts.data[0] = 0;
  for (int64_t g = 0; g < count; ++g) starts.data[g + 1] = starts.data[g] + pieces.found[g].length;
  cpu::ConcatenateArgs args = {
      pieces.found.data(), count,       starts.data, std::max(first.dimensions, 1),
      pieces.dim(),        first.bytes, {},          nullptr};
  std::copy_n(first.shape, first.dimensions, args.shape);
  args.shape[args.dim] = starts.data[count];

  const auto ends = static_cast<int64_t>(first_nodes.size());
  const bool is_id = first.kind == Strided::kSigned && (first.bytes == 8 || first.bytes == 4);
  const bool is_pair =
      first.bytes == 8 && args.dimensions == 2 && args.dim == 1 && args.shape[0] == 2;
  if (ends > 2 || (ends > 0 && !is_id) || (ends == 2 && !is_pair)) return py::none();
  const Integers shifts({count, ends == 2 ? 2 : -1});
  std::fill_n(shifts.data, count, 0);
  for (int64_t end = 0; end < ends; ++end) {
    int64_t length = 0;
    args.first_nodes[end] = read_integers(reader, first_nodes[end], length);
    if (!args.first_nodes[end] || length != count + 1) return py::none();
    for (int64_t g = 0; g < count; ++g) shifts.data[g * ends + end] = args.first_nodes[end][g];
  }

  py::tuple shape(args.dimensions);
  for (int d = 0; d < args.dimensions; ++d) shape[d] = args.shape[d];
  const py::object out = torch->new_empty.call(pieces.like, shape);
  args.out = static_cast<char*>(Tensor::address(out));
  const bool in_range = threaded([&](int threads) { return cpu::run(args, threads); });
  if (limited && !in_range) return py::none();
  return py::make_tuple(out, starts.object, shifts.object);
}

// (the graph of each row, a copy of `starts`), where graph g has rows starts[g] to starts[g + 1].
inline py::tuple owners(py::handle given) {
  int64_t count = 0;
  const int64_t* const starts = read_integers(StridedReader(), given, count);
  if (!starts || count == 0 || starts[0] != 0 || !std::is_sorted(starts, starts + count)) {
    throw py::value_error("the graphs' first rows must be int64, and rise from 0");
  }
  const Integers copy({count});
  std::copy_n(starts, count, copy.data);
  const Integers owner({copy.data[count - 1]});
  for (int64_t g = 0; g + 1 < count; ++g) {
    std::fill(owner.data + copy.data[g], owner.data + copy.data[g + 1], g);
  }
  return py::make_tuple(owner.object, copy.object);
}

}  // namespace gcn::python
