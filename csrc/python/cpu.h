// The CPU back end. It follows torch.set_num_threads on every call.
#pragma once

#include "../cpu/api.h"
#include "../cpu/gather_sum.h"
#include "../cpu/rowwise.h"
#include "../cpu/statistics.h"
#include "graph.h"

namespace gcn::python {

// Calls kernel(threads) without the GIL.
template <class Kernel>
auto threaded(const Kernel& kernel) {
  const int threads = checked(PyObject_CallNoArgs(torch->get_num_threads.ptr())).cast<int>();
  const py::gil_scoped_release released;
  return kernel(threads);
}

struct Cpu {
  static constexpr const char* kDeviceType = "cpu";
  static constexpr Pass kPasses[] = {Pass::kDeltas, Pass::kSources, Pass::kTargets};
  static constexpr int64_t kAttRows = cpu::kAttRows;

  struct Plan {
    py::object source;
    explicit Plan(py::handle none) : source(py::reinterpret_borrow<py::object>(none)) {}
  };

  // A matrix's second copy, with its rows grouped by length (csrc/cpu/group.cpp).
  struct Layout {
    int narrow_calls = 0;
    Tensor rowptr, col, value, row_id;
    bool is_grouped = false;
  };

  template <class Prepared, class Args>
  static void run(const Call&, const Prepared&, const Args& args) {
    threaded([&](int threads) { cpu::run(args, threads); });
  }

  static int64_t per_edge_width(const Call&, PreparedCsr<Cpu>&, const Attention& args,
                                bool backward) {
    return backward ? args.heads : 0;
  }

  static int64_t long_rows(const PreparedCsr<Cpu>&) { return 0; }

  static void multiply(const Call&, const PreparedCsr<Cpu>& pattern, Layout& layout, SpmmArgs args,
                       const Factors& factors) {
    // Grouping pays for narrow features and short rows, and costs as much as a call or two.
    constexpr int kNarrowBytes = 128, kShortRow = 48, kGroupAfter = 5;
    cpu::SpmmPlan plan = {nullptr, factors.row.data, factors.column.data, factors.loops.data};
    if (args.width * size_of(sum_type(args.dtype)) <= kNarrowBytes && !args.csr.order &&
        args.csr.entries < int64_t{kShortRow} * args.csr.rows) {
      // The count changes under the GIL, so one thread groups while the others go on without.
      if (layout.narrow_calls < kGroupAfter && ++layout.narrow_calls == kGroupAfter) {
        group(pattern.col, args, layout);
      }
      if (layout.is_grouped) {
        args.csr.rowptr = layout.rowptr.as<int32_t>(), args.csr.col = layout.col.as<int32_t>();
        args.value = layout.value.data, plan.row_id = layout.row_id.as<int32_t>();
      }
    }
    // Letting go of the GIL would take a tenth of so small a call.
    constexpr int64_t kSmall = 1 << 12;
    if (int64_t{args.csr.entries} + args.csr.rows < kSmall / (args.width + 1))
      return cpu::spmm(args, plan, 1);
    threaded([&](int threads) { cpu::spmm(args, plan, threads); });
  }

 private:
  static void group(const Tensor& like, const SpmmArgs& args, Layout& to) {
    const Csr& csr = args.csr;
    to.rowptr = Call::empty(like, Type::kInt32, {int64_t{csr.rows} + 1});
    to.col = Call::empty(like, Type::kInt32, {csr.entries});
    to.row_id = Call::empty(like, Type::kInt32, {csr.rows});
    if (args.value) to.value = Call::empty(like, sums_of(args.dtype), {csr.entries});
    threaded([&](int threads) {
      cpu::group_rows({csr, args.value, size_of(sum_type(args.dtype)), to.rowptr.as<int32_t>(),
                       to.col.as<int32_t>(), to.value.data, to.row_id.as<int32_t>()},
                      threads);
    });
    to.is_grouped = true;
  }
};

}  // namespace gcn::python
