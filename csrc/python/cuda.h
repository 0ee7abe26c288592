// The CUDA back end. gcn_ext/_native/cuda.py gives it torch's streams and the launch policy.
#pragma once

#include <vector>

#include "../cuda/api.h"
#include "ops.h"

#ifndef GCN_EXT_DEVICE_TYPE  // the tests' emulation runs on CPU tensors
#define GCN_EXT_DEVICE_TYPE "cuda"
#endif

namespace gcn::python {

// One GPU, from a cuda.Card.
class Card {
  py::object index_, stream_, enter_, leave_;
  int ordinal_;

 public:
  explicit Card(py::handle card)
      : index_(card.attr("index")),
        stream_(card.attr("stream")),
        enter_(card.attr("enter")),
        leave_(card.attr("leave")),
        ordinal_(index_.cast<int>()) {}

  // Calls launch(queue) without the GIL. torch changes the device, and changes it back, because
  // it knows not to create a context on one that was never used.
  template <class Launch>
  void run(const Launch& launch) const {
    const py::object stream = checked(PyObject_CallOneArg(stream_.ptr(), index_.ptr()));
    const cuda::Queue queue = {ordinal_, PyLong_AsVoidPtr(stream.ptr())};
    const py::object previous = checked(PyObject_CallOneArg(enter_.ptr(), index_.ptr()));
    const auto restore = [&] { return previous.equal(index_) ? py::none() : leave_(previous); };
    try {
      const py::gil_scoped_release released;
      launch(queue);
    } catch (...) {
      restore();
      throw;
    }
    restore();
  }
};

struct Cuda {
  static constexpr const char* kDeviceType = GCN_EXT_DEVICE_TYPE;
  static constexpr Pass kPasses[] = {Pass::kTargets, Pass::kSources};
  static constexpr int64_t kAttRows = 1;

  // From a cuda.Plan. It asks the policy once for each kind of call.
  class Plan {
    struct Choice {
      int64_t width, itemsize;
      int alignment;
      cuda::Launch launch;
    };
    py::object policy_module_, policy_;
    std::vector<Choice> choices_;
    Tensor tasks_, segments_, hubs_;

   public:
    py::object source;
    Card card;
    cuda::Plan rows = {};

    explicit Plan(py::handle plan)
        : policy_module_(plan.attr("card").attr("policy")),
          source(py::reinterpret_borrow<py::object>(plan)),
          card(plan.attr("card")) {
      const py::object tasks = plan.attr("tasks");
      if (tasks.is_none()) return;  // an edge list has no rows
      const py::object device = device_of(tasks, kDeviceType);
      const auto table = [&](const char* name, int64_t fields) {
        const py::object given = plan.attr(name);
        const Shape shape = {static_cast<int64_t>(py::len(given)), fields};
        return Call(device).array(name, given, Type::kInt32, shape);
      };
      tasks_ = table("tasks", 4), segments_ = table("segments", 4), hubs_ = table("hubs", 3);
      rows = {plan.attr("chunk").cast<int32_t>(),
              tasks_.as<cuda::Task>(),
              segments_.as<cuda::Task>(),
              static_cast<int32_t>(segments_.rows),
              hubs_.as<cuda::Hub>(),
              static_cast<int32_t>(hubs_.rows),
              plan.attr("slots").cast<int32_t>(),
              nullptr};
    }

    cuda::Launch launch(const Call& call, Dtype dtype, int64_t width) {
      static const Name active("active");
      const py::object policy = active.of(policy_module_);
      if (!policy.is(policy_) || choices_.size() > 64) choices_.clear(), policy_ = policy;
      const int64_t itemsize = size_of(dtype);
      const int alignment = call.alignment(width * itemsize);
      for (const Choice& c : choices_) {
        if (c.width == width && c.itemsize == itemsize && c.alignment == alignment) return c.launch;
      }
      const py::object chosen = policy(source.attr("problem")(width, itemsize, alignment));
      const auto field = [&](const char* name) { return chosen.attr(name).cast<int>(); };
      if (field("vector") * itemsize > alignment) {
        throw py::value_error(
            "gcn_ext: bad launch policy: the vector length must divide each row's address and the "
            "width");
      }
      const cuda::Launch launch = {
          field("vector"),     field("lanes"),          field("unroll"),     field("shuffle") != 0,
          field("early") != 0, field("by_length") != 0, field("stream") != 0};
      choices_.push_back({width, itemsize, alignment, launch});
      return launch;
    }
  };

  struct Layout {};

  template <class Args>
  static void run(const Call& call, PreparedCsr<Cuda>& pattern, const Args& args) {
    const cuda::Launch launch = pattern.plan.launch(call, args.dtype, args.width);
    cuda::Plan plan = pattern.plan.rows;
    Tensor scratch;
    if (plan.slots > 0) {
      const Shape shape = {plan.slots, cuda::scratch_width(args, launch)};
      scratch = Call::empty(pattern.col, sums_of(args.dtype), shape);
      plan.scratch = scratch.data;
    }
    pattern.plan.card.run([&](cuda::Queue queue) { cuda::run(args, plan, launch, queue); });
  }

  template <class Args>
  static void run(const Call& call, PreparedEdges<Cuda>& edges, const Args& args) {
    const cuda::Launch launch = edges.plan.launch(call, args.dtype, args.width);
    edges.plan.card.run([&](cuda::Queue queue) { cuda::run(args, launch, queue); });
  }

  static int64_t per_edge_width(const Call& call, PreparedCsr<Cuda>& pattern, const Attention& args,
                                bool backward) {
    return cuda::per_edge_width(args, pattern.plan.launch(call, args.dtype, args.width), backward);
  }

  // Room for each row that is shared out, at the place of its first entry divided by the chunk.
  static int64_t long_rows(const PreparedCsr<Cuda>& pattern) {
    const cuda::Plan& plan = pattern.plan.rows;
    return plan.num_segments > 0 ? pattern.csr.entries / plan.chunk : 0;
  }

  static void multiply(const Call& call, PreparedCsr<Cuda>& pattern, Layout&, const SpmmArgs& args,
                       const Factors&) {
    run(call, pattern, args);
  }
};

}  // namespace gcn::python
