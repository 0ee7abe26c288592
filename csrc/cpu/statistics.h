// The CPU's entry points for ../statistics.h, and the kernel that a thread runs on its rows.
#pragma once

#include "../statistics.h"
#include "isa.h"

namespace gcn::cpu {

void run(const SummariseArgs& args, int threads);
void run(const SummariseBackwardArgs& args, int threads);
void run(const SoftmaxBackwardArgs& args, int threads);
void run(const WinnersArgs& args, int threads);
void run(const AwardArgs& args, int threads);

template <class Args>
struct StatisticsKernel {
  template <Isa>
  static void run(const Args&, int64_t first_row, int64_t last_row);
};

}  // namespace gcn::cpu
