// The CUDA back end's entry points. They never synchronise or allocate, and throw
// std::runtime_error if a launch fails or std::invalid_argument if a Launch does not suit the data.
#pragma once

#include "../args.h"

namespace gcn::cuda {

// Chosen by gcn_ext/_native/policy.py.
struct Launch {
  int vector;  // elements per load: a power of two, at most 16 bytes
  int lanes;   // threads that share a row or an edge: a power of two, at most 32
  int unroll;  // gathers in flight per thread in the aggregate: 4 or 8
  int device;
  void* stream;
};

// The lane groups that share one segment of a long row.
constexpr int kTeam = 8;

// Nonzeros [begin, end) of a long row. Their sum goes to row `slot` of the scratch buffer or, if
// they are the whole row and `slot` is -1, to the output.
struct Segment {
  int32_t row, begin, end, slot;
};

// A row of several segments, whose sums are in scratch rows [begin, end).
struct Hub {
  int32_t row, begin, end;
};

// How the rows of more than `chunk` nonzeros are split.
struct Plan {
  int32_t chunk;
  const Segment* segments;
  int32_t num_segments;
  const Hub* hubs;
  int32_t num_hubs;
  void* scratch;  // [slots, width], in the type of sums
};

void aggregate(const AggregateArgs& args, const Plan& plan, const Launch& launch);
void sddmm(const SddmmArgs& args, const Launch& launch);

int runtime_version();

}  // namespace gcn::cuda
