// Each hop has three passes: count each row's edges, draw them, and number the nodes they reach.
// In time, a row first loses its end, which holds the edges that are later than its seed.
// Threads share only the draws. A row's random numbers depend on the key, its relation and its
// place in the batch, so the thread count changes nothing.
#include "sample.h"

#include <array>
#include <atomic>
#include <numeric>
#include <string>
#include <tuple>

#include "draw.h"
#include "numbering.h"
#include "parallel.h"

namespace gcn::cpu {
namespace {

constexpr int64_t kGrain = 1 << 14;  // edges; for fewer, moving them between cores costs more

struct Row {
  int32_t begin, degree;
};

[[noreturn]] void throw_corrupt() {
  throw std::out_of_range("the graph's CSR holds an index that is out of range");
}

Row row_of(const InEdges& csr, int32_t node) {
  const int32_t begin = csr.rowptr[node], end = csr.rowptr[node + 1];
  if (begin < 0 || end < begin || end > csr.entries) throw_corrupt();
  return {begin, end - begin};
}

bool is_column(const InEdges& csr, int32_t node) {
  return static_cast<uint32_t>(node) < static_cast<uint32_t>(csr.columns);
}

// Shortens each row to the entries that are no later than limit(i). Each step of a binary search is
// a cache miss, so a block of rows take their steps in turn, and their misses overlap.
template <class Limit>
void cut_in_time(std::vector<Row>& rows, const int64_t* time, const Limit& limit) {
  struct Search {
    int64_t limit;
    int32_t low, length;  // the cut is from `low` to `low + length`
    size_t row;
  };
  constexpr size_t kBlock = 256;
  std::array<Search, kBlock> open;
  for (size_t first = 0; first < rows.size(); first += kBlock) {
    size_t count = 0;
    for (size_t i = first; i < std::min(first + kBlock, rows.size()); ++i) {
      open[count] = {limit(i), rows[i].begin, rows[i].degree, i};
      count += rows[i].degree > 0;
      __builtin_prefetch(time + rows[i].begin + rows[i].degree / 2);
    }
    while (count > 0) {
      size_t kept = 0;
      for (size_t k = 0; k < count; ++k) {
        Search s = open[k];
        const int32_t half = s.length / 2, is_past = time[s.low + half] <= s.limit;
        s.low += is_past * (half + 1), s.length = (s.length - is_past) / 2;
        __builtin_prefetch(time + s.low + s.length / 2);
        rows[s.row].degree = s.low - rows[s.row].begin;
        open[kept] = s, kept += s.length > 0;
      }
      count = kept;
    }
  }
}

// The rows of one relation that one hop draws from.
struct Frontier {
  const Relation& relation;
  int32_t first;  // the first row's place in the batch
  bool replace;
  uint64_t key;
  std::vector<Row> rows;
  std::vector<int32_t> starts;  // [rows + 1], among the hop's edges

  // Fills in the edges of the rows from `begin` to `end`, with the graph's own ids as sources.
  // Returns whether those are in range.
  bool draw(size_t begin, size_t end, Drawer& drawer, SampledEdges& edges) const {
    // Each drawn entry is a cache miss. A block of them is fetched while the next are drawn.
    constexpr int32_t kBlock = 256;
    const InEdges csr = relation.csr;
    int32_t *const source = edges.source.get(), *const target = edges.target.get();
    int32_t* const id = edges.id.get();
    bool in_range = true;
    int32_t done = starts[begin];
    const auto look_up = [&](int32_t until) {
      for (; done < until; ++done) {
        const int32_t entry = id[done];
        in_range &= is_column(csr, source[done] = csr.source(entry));
        id[done] = csr.id(entry);
      }
    };
    for (size_t i = begin; i < end; ++i) {
      const Row row = rows[i];
      const int32_t start = starts[i], count = starts[i + 1] - start;
      const auto place = static_cast<int32_t>(first + i);
      const auto take = [&](int32_t k, int32_t offset) {
        const int32_t entry = id[start + k] = row.begin + offset;
        target[start + k] = place;
        __builtin_prefetch(&csr.source(entry), 0, 2);
      };
      if (!replace && count == row.degree) {
        for (int32_t k = 0; k < count; ++k) take(k, k);
      } else {
        draw_row(row, count, Stream(key, place), drawer, take);
      }
      if (start - done >= 2 * kBlock) look_up(start - kBlock);
    }
    look_up(starts[end]);
    return in_range;
  }

 private:
  template <class Take>
  void draw_row(Row row, int32_t count, Stream random, Drawer& drawer, const Take& take) const {
    if (!relation.weight) {
      if (!replace) return drawer.distinct(random, row.degree, take);
      for (int32_t k = 0; k < count; ++k) take(k, random.below(row.degree));
      return;
    }
    const double *weight = relation.weight + row.begin,
                 *cumulative = relation.cumulative + row.begin;
    if (!replace) return drawer.distinct(random, row.degree, weight, cumulative, take);
    for (int32_t k = 0; k < count; ++k) take(k, by_weight(random, row.degree, cumulative));
  }
};

class Sampler {
  const SampleArgs& args_;
  int threads_;
  Sample sample_;
  std::vector<Numbering> numberings_;
  int64_t edges_ = 0;  // of all relations

 public:
  Sampler(const SampleArgs& args, int threads) : args_(args), threads_(threads) {
    sample_.nodes.resize(args.node_counts.size());
    sample_.edges.resize(args.relations.size());
    for (size_t type = 0; type < sample_.nodes.size(); ++type)
      numberings_.emplace_back(sample_.nodes[type], args.node_counts[type], args.disjoint);
  }

  Sample run() {
    add_seeds();
    // Of each type, the nodes from `first` to `last` were new in the hop before.
    std::vector<int32_t> first(sample_.nodes.size()), last(first);
    for (int hop = 0;; ++hop) {
      for (size_t type = 0; type < first.size(); ++type) {
        SampledNodes& nodes = sample_.nodes[type];
        first[type] = std::exchange(last[type], static_cast<int32_t>(nodes.id.size()));
        nodes.per_hop.push_back(last[type] - first[type]);
      }
      if (hop == args_.hops) break;
      for (size_t r = 0; r < args_.relations.size(); ++r) {
        const int type = args_.relations[r].target_type;
        expand(r, args_.relations[r].fanouts[hop], first[type], last[type]);
      }
    }
    if (args_.induced) {
      edges_ = 0;
      for (size_t r = 0; r < args_.relations.size(); ++r) induce(r);
    }
    return std::move(sample_);
  }

 private:
  void add_seeds() {
    int32_t tree = 0;
    for (const Seeds& seeds : args_.seeds) {
      const int32_t limit = args_.node_counts[seeds.type];
      for (int32_t k = 0; k < seeds.count; ++k) {
        const int64_t node = seeds.nodes[k];
        if (node < 0 || node >= limit) {
          throw std::out_of_range("a seed is node " + std::to_string(node) + ", but there are " +
                                  std::to_string(limit) + " nodes");
        }
        numberings_[seeds.type].add_seed(static_cast<int32_t>(node), args_.disjoint ? tree++ : 0);
      }
    }
  }

  void count_edges(int64_t more) {
    if ((edges_ += more) <= args_.most_edges) return;
    throw std::length_error("this batch would have more than " + std::to_string(args_.most_edges) +
                            " edges, which is all that fit; use smaller fanouts or fewer seeds");
  }

  // The in-edges that the nodes at the places from `first` to `last` may see.
  std::vector<Row> visible_rows(const Relation& relation, int32_t first, int32_t last) const {
    const SampledNodes& targets = sample_.nodes[relation.target_type];
    std::vector<Row> rows(last - first);
    for (int32_t i = first; i < last; ++i) rows[i - first] = row_of(relation.csr, targets.id[i]);
    if (relation.time) {
      cut_in_time(rows, relation.time,
                  [&](size_t i) { return args_.seed_times[targets.tree[first + i]]; });
    }
    return rows;
  }

  // Samples the in-edges of the nodes at the places from `first` to `last`.
  void expand(size_t r, int64_t wanted, int32_t first, int32_t last) {
    const Relation& relation = args_.relations[r];
    const SampledNodes& targets = sample_.nodes[relation.target_type];
    const auto fanout = static_cast<int32_t>(wanted < 0 || wanted > INT32_MAX ? INT32_MAX : wanted);
    const bool replace = args_.replace && wanted >= 0;
    Frontier frontier{relation,
                      first,
                      replace,
                      Stream(args_.key, r).bits(),
                      visible_rows(relation, first, last),
                      std::vector<int32_t>(last - first + 1)};
    std::vector<int32_t>& starts = frontier.starts;
    const int32_t offered = args_.latest && relation.time ? fanout : INT32_MAX;
    int64_t total = 0;
    int32_t longest = 0;
    for (int32_t i = 0; i < last - first; ++i) {
      Row& row = frontier.rows[i];
      const int32_t too_old = std::max(row.degree - offered, 0);
      row.begin += too_old, row.degree -= too_old;
      total += replace && row.degree > 0 ? fanout : std::min(row.degree, fanout);
      starts[i + 1] = static_cast<int32_t>(total);
      longest = std::max(longest, row.degree);
    }
    count_edges(total);

    SampledEdges& edges = sample_.edges[r].emplace_back(static_cast<int32_t>(total));
    const int parts = threads_for(total, kGrain, threads_);
    std::vector<Drawer> drawers(
        parts, {!replace && fanout < longest ? fanout : 0, relation.weight != nullptr});
    const auto first_row_from = [&](int64_t edge) {
      return std::lower_bound(starts.begin(), starts.end(), edge) - starts.begin();
    };
    std::atomic<bool> in_range{true};
    parallel_ranges(total, parts, threads_, [&](int64_t part, int64_t from, int64_t to) {
      if (!frontier.draw(first_row_from(from), first_row_from(to), drawers[part], edges))
        in_range = false;
    });
    if (!in_range) throw_corrupt();
    numberings_[relation.source_type].number(edges.source.get(), edges.count, targets.tree,
                                             edges.target.get());
  }

  void induce(size_t r) {
    const Relation& relation = args_.relations[r];
    const InEdges& csr = relation.csr;
    const SampledNodes& targets = sample_.nodes[relation.target_type];
    Numbering& sources = numberings_[relation.source_type];
    sample_.edges[r].clear();
    std::vector<std::array<int32_t, 3>> found;
    const auto rows = visible_rows(relation, 0, static_cast<int32_t>(targets.id.size()));
    for (size_t place = 0; place < rows.size(); ++place) {
      const Row row = rows[place];
      const int32_t tree = args_.disjoint ? targets.tree[place] : 0;
      for (int32_t entry = row.begin; entry < row.begin + row.degree; ++entry) {
        const int32_t node = csr.source(entry);
        if (!is_column(csr, node)) throw_corrupt();
        const int32_t source = sources.place_of(node, tree);
        if (source < 0) continue;
        count_edges(1);
        found.push_back({source, static_cast<int32_t>(place), csr.id(entry)});
      }
    }
    SampledEdges& edges = sample_.edges[r].emplace_back(static_cast<int32_t>(found.size()));
    for (int32_t k = 0; k < edges.count; ++k)
      edges.source[k] = found[k][0], edges.target[k] = found[k][1], edges.id[k] = found[k][2];
  }
};

}  // namespace

Sample sample(const SampleArgs& args, int threads) { return Sampler(args, threads).run(); }

void widen(const std::vector<Widening>& copies, int threads) {
  int64_t total = 0;
  for (const Widening& copy : copies) total += copy.count;
  const int parts = threads_for(total, 8 * kGrain, threads);
  parallel_for(parts, threads, [&](int64_t part) {
    for (const auto& [from, to, count] : copies) {
      const int64_t begin = count * part / parts, end = count * (part + 1) / parts;
      std::copy(from + begin, from + end, to + begin);
    }
  });
}

void cumulate(const InEdges& csr, const double* weight, double* cumulative) {
  for (int32_t node = 0; node < csr.rows; ++node) {
    const Row row = row_of(csr, node);
    std::partial_sum(weight + row.begin, weight + row.begin + row.degree, cumulative + row.begin);
  }
}

void sort_by_time(const InEdges& csr, int64_t* time, int32_t* entries, int threads) {
  struct Entry {
    int64_t time;
    int32_t source, id;
    bool operator<(const Entry& other) const {
      return std::tie(time, id) < std::tie(other.time, other.id);
    }
  };
  for (int32_t node = 0; node < csr.rows; ++node) row_of(csr, node);  // a task must not throw
  // Rows differ in length, so each thread takes several parts.
  const int parts = threads_for(csr.entries, kGrain, 16 * threads);
  parallel_ranges(csr.rows, parts, threads, [&](int64_t, int64_t node, int64_t last) {
    std::vector<Entry> row;
    for (; node < last; ++node) {
      const int64_t begin = csr.rowptr[node];
      row.resize(csr.rowptr[node + 1] - begin);
      for (size_t k = 0, at = begin; k < row.size(); ++k, ++at)
        row[k] = {time[at], entries[2 * at], entries[2 * at + 1]};
      std::sort(row.begin(), row.end());
      for (size_t k = 0, at = begin; k < row.size(); ++k, ++at)
        time[at] = row[k].time, entries[2 * at] = row[k].source, entries[2 * at + 1] = row[k].id;
    }
  });
}

}  // namespace gcn::cpu
