// Validates a new graph and plans its rows, so that the host reads one Status and nothing else.
//
// The atomics here are on integers. They decide where a segment stands in its table, but not what
// it covers, so no result depends on their order.
#include "launch.cuh"

namespace gcn::cuda {
namespace {

struct SurveyParams {
  SurveyArgs args;
  const int32_t* like;
  int32_t chunk;
  Tallies to;
};

__device__ __forceinline__ int64_t node_at(Indices nodes, int64_t edge) {
  return nodes.wide ? static_cast<const int64_t*>(nodes.data)[edge]
                    : static_cast<const int32_t*>(nodes.data)[edge];
}

// One thread of the warp writes, or a flag that most edges raise would be a queue.
__device__ __forceinline__ void raise(int32_t* flag, bool holds) {
  if (__any_sync(kWholeWarp, holds) && threadIdx.x % kWarp == 0) atomicOr(flag, 1);
}

// The edge that takes a row past a length also counts the segment that this adds.
__device__ __forceinline__ void count_edge(int32_t* degree, int64_t chunk, LongRows* long_rows) {
  const int64_t before = atomicAdd(degree, 1), segment = kTeam * chunk;
  if (before < chunk) return;
  if (before == chunk) atomicAdd(&long_rows->segments, 1);
  if (before % segment != 0) return;
  atomicAdd(&long_rows->segments, 1);
  atomicAdd(&long_rows->slots, before == segment ? 2 : 1);
  if (before == segment) atomicAdd(&long_rows->hubs, 1);
}

// A thread to each edge.
__global__ void __launch_bounds__(kBlockThreads) survey_kernel(const SurveyParams p) {
  const SurveyArgs& args = p.args;
  Status* const status = p.to.status;
  const int64_t edge = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  bool outside = false, differs = false, source_falls = false, target_falls = false;
  if (edge < args.edges) {
    const int64_t source = node_at(args.source, edge), target = node_at(args.target, edge);
    args.out[edge] = static_cast<int32_t>(source);
    args.out[args.edges + edge] = static_cast<int32_t>(target);
    outside = source < 0 || source >= args.sources || target < 0 || target >= args.targets;
    differs = !p.like || p.like[edge] != source || p.like[args.edges + edge] != target;
    source_falls = edge > 0 && node_at(args.source, edge - 1) > source;
    target_falls = edge > 0 && node_at(args.target, edge - 1) > target;
    if (!outside) {
      if (source == target) atomicAdd(&status->loops, 1);
      count_edge(p.to.in_degrees + target + 1, p.chunk, status->long_rows);
      count_edge(p.to.out_degrees + source + 1, p.chunk, status->long_rows + 1);
    }
  }
  raise(&status->out_of_range, outside);
  raise(&status->differs, differs);
  raise(status->unsorted, target_falls);
  raise(status->unsorted + 1, source_falls);
}

__device__ __forceinline__ void cut_into_segments(const PlanArgs& p, Task row) {
  const int64_t length = row.end - row.begin;
  const auto pieces = static_cast<int32_t>(ceil_div(length, int64_t{kTeam} * p.chunk));
  Task* const segments = p.segments + atomicAdd(&p.used->segments, pieces);
  const int32_t slot = pieces > 1 ? atomicAdd(&p.used->slots, pieces) : -1;
  if (pieces > 1) p.hubs[atomicAdd(&p.used->hubs, 1)] = {row.row, slot, slot + pieces};
  for (int32_t piece = 0; piece < pieces; ++piece) {
    segments[piece] = {row.row, static_cast<int32_t>(row.begin + length * piece / pieces),
                       static_cast<int32_t>(row.begin + length * (piece + 1) / pieces),
                       slot + piece};
  }
}

// A thread to each row. Rows move only within their block, which keeps the graph's locality.
__global__ void __launch_bounds__(kBlockThreads) plan_kernel(const PlanArgs p) {
  __shared__ int32_t rounds[kBlockThreads];
  const int64_t first = int64_t{blockIdx.x} * kBlockThreads, row = first + threadIdx.x;
  Task task = {-1, 0, 0, -1};
  if (row < p.rows) task = {static_cast<int32_t>(row), p.rowptr[row], p.rowptr[row + 1], -1};
  if (task.end - task.begin > p.chunk) {
    cut_into_segments(p, task);
    task = {-1, 0, 0, -1};
  }
  // Rows that take equally many rounds of four gathers can share a warp without waiting.
  const auto mine = static_cast<int32_t>(task.row < 0 ? -1 : ceil_div(task.end - task.begin, 4));
  rounds[threadIdx.x] = mine;
  __syncthreads();  // every thread ranks its row among all of them
  if (row >= p.rows) return;
  int rank = 0;
  for (unsigned other = 0; other < kBlockThreads; ++other) {
    rank += rounds[other] > mine || (rounds[other] == mine && other < threadIdx.x);
  }
  p.tasks[first + rank] = task;
}

}  // namespace

void survey(const SurveyArgs& args, const int32_t* like, int32_t chunk, Tallies to, Queue queue) {
  require(chunk >= 2, "chunk must be at least 2");
  if (args.edges == 0) return;
  start(survey_kernel, ceil_div(args.edges, kBlockThreads), 1, queue,
        SurveyParams{args, like, chunk, to});
}

void plan(const PlanArgs& args, Queue queue) {
  if (args.rows > 0) start(plan_kernel, ceil_div(args.rows, kBlockThreads), 1, queue, args);
}

int runtime_version() { return CUDART_VERSION; }

int driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version));
  return version;
}

}  // namespace gcn::cuda
