// Every kernel, for a CPU with kRegisters vectors of kBytes.
#pragma once

#include "attention_kernel.h"
#include "dropout_kernel.h"
#include "isa.h"
#include "linear_kernel.h"
#include "messages_kernel.h"
#include "rowwise_kernel.h"
#include "sddmm_kernel.h"
#include "softmax_kernel.h"
#include "spmm_kernel.h"
#include "zeros_kernel.h"

namespace gcn::cpu {
namespace {

template <int kBytes, int kRegisters>
constexpr Kernels make_kernels(const char* name) {
  return {name,
          spmm_rows<kBytes, (kRegisters > 16 ? 16 : 12)>,
          copy_tile<kBytes>,
          sddmm_edges<kBytes>,
          multiply_block<kBytes, kRegisters>,
          kBytes * (kRegisters > 16 ? 4 : 2),
          run_rowwise<kBytes>,
          has_nonzero<kBytes>,
          nonzero_columns,
          dropout_blocks<kBytes>,
          run_typed<MessageKernel, kBytes>,
          run_typed<MessageKernel, kBytes>,
          run_typed<MessageKernel, kBytes>,
          run_typed<SoftmaxKernel, kBytes>,
          run_typed<AttentionKernel, kBytes>,
          run_typed<AttentionKernel, kBytes>};
}

}  // namespace
}  // namespace gcn::cpu
