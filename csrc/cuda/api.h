// The CUDA back end's entry points. They never synchronise or allocate, and throw
// std::runtime_error if a launch fails or std::invalid_argument if a Launch does not suit the data.
#pragma once

#include "../args.h"
#include "../gather_sum.h"
#include "../statistics.h"

namespace gcn::cuda {

struct Queue {
  int device;
  void* stream;
};

// Chosen by gcn_ext/_native/policy.py, which explains each field.
struct Launch {
  int vector, lanes, unroll;
  bool shuffle, early, by_length, stream;
};

// The lane groups that share one segment of a long row.
constexpr int kTeam = 8;

// Entries [begin, end) of a row. Their result goes to row `slot` of the scratch buffer or, if they
// are the whole row and `slot` is -1, to the output. A row of -1 is no work.
struct alignas(16) Task {
  int32_t row, begin, end, slot;
};

// A row of several segments, whose results are in scratch rows [begin, end).
struct Hub {
  int32_t row, begin, end;
};

// A row of more than `chunk` entries is cut into equal segments of at most kTeam chunks.
struct Plan {
  int32_t chunk;
  const Task* tasks;  // [rows]: the other rows, with nearby ones of equal length together
  const Task* segments;
  int32_t num_segments;
  const Hub* hubs;
  int32_t num_hubs, slots;
  void* scratch;  // [slots, scratch_width], in the type of sums
};

int64_t scratch_width(const SpmmArgs& args, const Launch& launch);
void run(const SpmmArgs& args, const Plan& plan, const Launch& launch, Queue queue);
void run(const SddmmArgs& args, const Launch& launch, Queue queue);
void run(const GatherSumArgs& args, const Launch& launch, Queue queue);

// These lay their lanes out by head, and take only `vector` and `by_length` from the Launch.
int64_t scratch_width(const Messages& args, const Launch& launch);
void run(const ReduceArgs& args, const Plan& plan, const Launch& launch, Queue queue);
void run(const ReduceBackwardArgs& args, const Plan& plan, const Launch& launch, Queue queue);
void run(const HeadDotsArgs& args, const Launch& launch, Queue queue);

int64_t scratch_width(const SoftmaxArgs& args, const Launch& launch);
void run(const SoftmaxArgs& args, const Plan& plan, const Launch& launch, Queue queue);

int64_t scratch_width(const Groups& args, const Launch& launch);
void run(const SummariseArgs& args, const Plan& plan, const Launch& launch, Queue queue);
void run(const SummariseBackwardArgs& args, const Plan& plan, const Launch& launch, Queue queue);
int64_t scratch_width(const SoftmaxBackwardArgs& args, const Launch& launch);
void run(const SoftmaxBackwardArgs& args, const Plan& plan, const Launch& launch, Queue queue);
int64_t scratch_width(const WinnersArgs& args, const Launch& launch);
void run(const WinnersArgs& args, const Plan& plan, const Launch& launch, Queue queue);
int64_t scratch_width(const AwardArgs& args, const Launch& launch);
void run(const AwardArgs& args, const Plan& plan, const Launch& launch, Queue queue);

int64_t scratch_width(const Attention& args, const Launch& launch);
// Not 0 only where a head is wider than a warp's lanes reach.
int64_t per_edge_width(const Attention& args, const Launch& launch, bool backward);
void run(const AttentionArgs& args, const Plan& plan, const Launch& launch, Queue queue);
// Over the targets, which finds the deltas too, and then over the sources.
void run(const AttentionBackwardArgs& args, const Plan& plan, const Launch& launch, Queue queue);

struct LongRows {
  int32_t segments, hubs, slots;
};

// All that the host has to read about a new graph. The pairs are for targets, then sources.
struct Status {
  int32_t out_of_range, differs, loops;
  int32_t unsorted[2];
  LongRows long_rows[2];
  LongRows with_loops[2];  // the same, if each node got one more edge, to itself
};

constexpr int kStatusWords = sizeof(Status) / sizeof(int32_t);

// Zeros, which a survey adds to. Node i's degree is at i + 1, so that their running sum is a
// rowptr.
struct Tallies {
  Status* status;
  int32_t *in_degrees, *out_degrees;
};

// `like` is null, or edges to compare with. If those are equal, nothing is written.
void survey(const SurveyArgs& args, const int32_t* like, int32_t chunk, Tallies to, Queue queue);

// Sorts entries by row, stably.
struct SortArgs {
  const int32_t *row, *col;  // [count]
  int32_t count, rows;
  int32_t *new_col, *order;  // as in Csr
  void* space;               // sort_space(args, queue) bytes
};

int64_t sort_space(const SortArgs& args, Queue queue);
void sort_by_row(const SortArgs& args, Queue queue);

// The tables have the sizes that a survey with this `chunk` counted.
struct PlanArgs {
  const int32_t* rowptr;
  int32_t rows, chunk;
  Task *tasks, *segments;
  Hub* hubs;
  LongRows* used;  // zeros; may be null if there are no segments
};

void plan(const PlanArgs& args, Queue queue);

// As 1000 × major + 10 × minor. The driver's is the newest CUDA that it runs, or 0 without one.
int runtime_version();
int driver_version();

}  // namespace gcn::cuda
