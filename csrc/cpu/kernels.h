// Every kernel, for a CPU with kRegisters vectors of kBytes.
#pragma once

#include "dropout_kernel.h"
#include "isa.h"
#include "linear_kernel.h"
#include "sddmm_kernel.h"
#include "spmm_kernel.h"

namespace gcn::cpu {
namespace {

template <int kBytes, int kRegisters>
constexpr Kernels make_kernels(const char* name) {
  return {name, spmm_rows<kBytes, (kRegisters > 16 ? 16 : 12)>, sddmm_edges<kBytes>,
          multiply_block<kBytes, kRegisters>, dropout_blocks<kBytes>};
}

}  // namespace
}  // namespace gcn::cpu
