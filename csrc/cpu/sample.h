// Neighbour sampling, for graphs with any number of node types and edge types.
//
// Unlike the kernels, it trusts only the lengths of its arrays, and checks each index as it reads
// it. That costs little here, and spares a pass over the whole graph.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace gcn::cpu {

// A Csr whose col and order may be interleaved, so that one cache miss fetches both.
struct InEdges {
  int32_t rows, columns, entries;
  const int32_t *rowptr, *col, *order;
  int64_t stride;  // of col and order

  const int32_t& source(int32_t entry) const { return col[entry * stride]; }
  int32_t id(int32_t entry) const { return order ? order[entry * stride] : entry; }
};

// The edges of one type. The CSR's rows are all the nodes of `target_type`, and its columns all
// those of `source_type`.
struct Relation {
  InEdges csr;
  int source_type, target_type;
  const double *weight, *cumulative;  // [entries], in the CSR's order; both null for equal chances
  const int64_t* time;  // [entries], rising within each row; null for edges that always exist
  std::vector<int64_t> fanouts;  // [hops]; negative for all
};

struct Seeds {
  int type;
  const int64_t* nodes;
  int32_t count;
};

struct SampleArgs {
  std::vector<int32_t> node_counts;  // of each type
  std::vector<Relation> relations;
  std::vector<Seeds> seeds;
  int hops;
  bool replace;
  bool disjoint;       // each seed grows its own tree, with its own copy of each node
  bool induced;        // the edges are all those between the sampled nodes
  int32_t most_edges;  // a larger batch throws before it is allocated
  uint64_t key;
  // [all seeds], or null. A tree gets no edge that is later than its seed. Needs `disjoint`.
  const int64_t* seed_times = nullptr;
  bool latest = false;  // of the edges that have times, a row offers only its last `fanout`
};

// The seeds come first, and then each hop's new nodes, in the order in which edges reach them.
struct SampledNodes {
  std::vector<int32_t> id;
  std::vector<int32_t> tree;     // the seed's place among all seeds; empty unless disjoint
  std::vector<int32_t> per_hop;  // [hops + 1]
};

// One hop's edges of one relation, sorted by target.
struct SampledEdges {
  int32_t count;
  std::unique_ptr<int32_t[]> source, target;  // places in SampledNodes
  std::unique_ptr<int32_t[]> id;

  explicit SampledEdges(int32_t size)
      : count(size), source(new int32_t[size]), target(new int32_t[size]), id(new int32_t[size]) {}
};

struct Sample {
  std::vector<SampledNodes> nodes;               // of each type
  std::vector<std::vector<SampledEdges>> edges;  // of each relation, by hop; all in one if induced
};

// The result depends on the key, and not on `threads`. Throws for an index out of range.
Sample sample(const SampleArgs& args, int threads);

struct Widening {
  const int32_t* from;
  int64_t* to;
  int64_t count;
};

void widen(const std::vector<Widening>& copies, int threads);

// The running sum of each row's weights, which starts again in each row.
void cumulate(const InEdges& csr, const double* weight, double* cumulative);

// Sorts each row of `time` and `entries`, which are pairs of a source and an id, by time and then
// by id. Only the CSR's row pointers are read.
void sort_by_time(const InEdges& csr, int64_t* time, int32_t* entries, int threads);

}  // namespace gcn::cpu
