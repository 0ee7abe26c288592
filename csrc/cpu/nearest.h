// Finds each query's nearest points within its own cloud, by measuring every pair.
#pragma once

#include "../args.h"
#include "isa.h"

namespace gcn::cpu {

// The rows that belong to one example.
struct Cloud {
  int64_t first_point, end_point, first_query, end_query;
};

struct NearestArgs {
  Dtype dtype;           // float32 or float64
  Rows points, queries;  // [.., width]
  int64_t width;
  const Cloud* clouds;  // [count]
  int64_t count;
  int64_t most;     // neighbours of a query
  double radius;    // a neighbour is nearer than this, unless it is negative
  bool skips_self;  // query i is point i, which is not its neighbour
};

// Calls allocate(context, E) once, for [2, E] contiguous ids: the points, and then their queries.
// The queries come in the clouds' order, each with its nearest point first and ties by their ids.
void run(const NearestArgs& args, int64_t* (*allocate)(void*, int64_t), void* context, int threads);

constexpr int kPanel = 64;        // points whose coordinates are stored side by side
constexpr int kQueries = 16;      // that share one pass over a cloud
constexpr int kMostRanked = 384;  // candidates that the kernel sorts; a multiple of kPanel

// One pass of up to kQueries queries over one cloud. `room` is its size, rounded up to panels.
struct NearestJob {
  Dtype dtype;
  int64_t width, size, room;
  const void* panels;  // [room / kPanel, width, kPanel]; the padding is infinite
  Rows queries;
  int count;
  int64_t most;
  double bound;     // the largest squared distance of a neighbour
  int64_t self;     // the first query's own place in the cloud; negative if it may be found
  void* distances;  // [kQueries, room], squared; NaN counts as infinity
  // Each query's candidates, which include its neighbours. Up to kMostRanked come nearest first.
  int32_t* found;   // [kQueries, room + kPanel]
  int64_t* counts;  // [kQueries]
};

template <Isa>
void nearest_kernel(const NearestJob&);

}  // namespace gcn::cpu
