#pragma once

#include "../gather_sum.h"
#include "isa.h"

namespace gcn::cpu {

void run(const GatherSumArgs& args, int threads);

template <Isa>
void gather_sum_kernel(const GatherSumArgs&, int64_t first_edge, int64_t last_edge);

}  // namespace gcn::cpu
