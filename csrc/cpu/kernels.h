// Every kernel, for a CPU with kRegisters vectors of kBytes.
#pragma once

#include "aggregate_kernel.h"
#include "dense_kernel.h"
#include "isa.h"
#include "sddmm_kernel.h"

namespace gcn::cpu {
namespace {

template <int kBytes, int kRegisters>
constexpr Kernels make_kernels(const char* name) {
  return {name, aggregate_rows<kBytes, (kRegisters > 16 ? 16 : 12)>, sddmm_edges<kBytes>,
          multiply_block<kBytes, kRegisters>};
}

}  // namespace
}  // namespace gcn::cpu
