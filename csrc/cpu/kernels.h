// Every kernel, for vectors of kBytes of which kMaxVecs may hold sums at once.
#pragma once

#include "aggregate_kernel.h"
#include "isa.h"
#include "sddmm_kernel.h"

namespace gcn::cpu {
namespace {

template <int kBytes, int kMaxVecs>
constexpr Kernels make_kernels(const char* name) {
  return {name, aggregate_rows<kBytes, kMaxVecs>, sddmm_edges<kBytes>};
}

}  // namespace
}  // namespace gcn::cpu
