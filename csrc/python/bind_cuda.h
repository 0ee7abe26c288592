#pragma once

#include "../cuda/api.h"
#include "arguments.h"

namespace gcn::python {

// chunk, segments, number of segments, hubs, number of hubs, scratch
using Plan = std::tuple<int32_t, Address, int32_t, Address, int32_t, Address>;

inline void bind_cuda(py::module_ m) {
  m.attr("architectures") = GCN_EXT_WITH_CUDA;
  m.attr("runtime_version") = cuda::runtime_version();
  m.attr("team") = cuda::kTeam;

  m.def(
      "aggregate",
      [](const Matrix& matrix, Address x, int64_t x_stride, int64_t width, Address bias, bool relu,
         Address out, const Plan& plan, int vector, int lanes, int unroll, int device,
         Address stream) {
        const auto& [chunk, segments, num_segments, hubs, num_hubs, scratch] = plan;
        cuda::aggregate(aggregate_args(matrix, x, x_stride, width, bias, relu, out),
                        {chunk, pointer<cuda::Segment>(segments), num_segments,
                         pointer<cuda::Hub>(hubs), num_hubs, pointer(scratch)},
                        {vector, lanes, unroll, device, pointer(stream)});
      },
      WithoutGil());
  m.def(
      "sddmm",
      [](const Edges& edges, Address a, int64_t a_stride, Address b, int64_t b_stride,
         int64_t width, Address out, int vector, int lanes, int device, Address stream) {
        cuda::sddmm(sddmm_args(edges, a, a_stride, b, b_stride, width, out),
                    {vector, lanes, 0, device, pointer(stream)});
      },
      WithoutGil());
}

}  // namespace gcn::python
