// Gives the nodes of one type their places in a batch.
#pragma once

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "sample.h"

namespace gcn::cpu {

// Memory for many small tables, which malloc would take as long to give out as they take to fill.
// All of it is freed at once.
class Arena {
  std::vector<std::unique_ptr<int32_t[]>> chunks_;
  int32_t* next_ = nullptr;
  size_t left_ = 0;

 public:
  int32_t* take(size_t count) {
    constexpr size_t kChunk = 1 << 14;
    if (count > left_) {
      left_ = std::max(count, kChunk);
      next_ = chunks_.emplace_back(std::unique_ptr<int32_t[]>(new int32_t[left_])).get();
    }
    left_ -= count;
    return std::exchange(next_, next_ + count);
  }
};

// A hash table of the places of some nodes. It holds no keys: `ids` has the node at each place.
class PlaceTable {
  int32_t* slots_ = nullptr;  // a place, or -1
  size_t size_ = 0, count_ = 0;

 public:
  // How many slots it needs for `more` new nodes. Most stay empty, because each collision is a
  // mispredicted branch.
  size_t slots_for(size_t more) const {
    const size_t needed = 4 * (count_ + more);
    return needed < size_ ? size_ : size_t{2} << (63 - __builtin_clzll(needed | 32));
  }

  void reserve(size_t more, const int32_t* ids, Arena& arena) {
    const size_t size = slots_for(more);
    if (size == size_) return;
    int32_t* const old = std::exchange(slots_, arena.take(size));
    // Which slots are in use cannot be predicted, so they are first moved to the front.
    for (size_t from = 0, to = 0; from < size_; ++from) to += (old[to] = old[from]) >= 0;
    std::fill_n(slots_, size_ = size, -1);
    for (size_t k = 0; k < count_; ++k) slot_of(ids[old[k]], ids) = old[k];
  }

  // The node's place, which becomes `next` if it has none.
  int32_t enter(int32_t node, int32_t next, const int32_t* ids) {
    int32_t& slot = slot_of(node, ids);
    if (slot < 0) slot = next, ++count_;
    return slot;
  }

  // -1 if it has none.
  int32_t place_of(int32_t node, const int32_t* ids) { return size_ ? slot_of(node, ids) : -1; }

  void prefetch(int32_t node) const { __builtin_prefetch(slots_ + home(node)); }

 private:
  size_t home(int32_t node) const {
    const uint64_t hash = static_cast<uint64_t>(node) * 0x9e3779b97f4a7c15;
    return static_cast<size_t>(__uint128_t{hash} * size_ >> 64);
  }

  int32_t& slot_of(int32_t node, const int32_t* ids) {
    for (size_t slot = home(node);; slot = (slot + 1) & (size_ - 1)) {
      if (int32_t& place = slots_[slot]; place < 0 || ids[place] == node) return place;
    }
  }
};

// Each tree has a hash table of its own, which stays in the nearest cache while its edges are
// numbered. A batch that is not disjoint is one tree. Once the graph is not much larger than its
// table, an array over all the nodes takes over. Both live for one batch, so calls share no state.
class Numbering {
  SampledNodes& nodes_;
  int32_t node_count_;
  bool disjoint_;
  Arena arena_;
  std::vector<PlaceTable> tables_;  // by tree
  // The array is never cleared. A bit for each node tells whether it has been written.
  std::unique_ptr<int32_t[]> places_;
  std::vector<uint64_t> seen_;

 public:
  Numbering(SampledNodes& nodes, int32_t node_count, bool disjoint)
      : nodes_(nodes), node_count_(node_count), disjoint_(disjoint) {}

  // A seed that is named twice gets two places, and edges come from the first.
  void add_seed(int32_t node, int32_t tree) {
    prepare(1);
    const int32_t place = size();
    nodes_.id.push_back(node);
    if (disjoint_) nodes_.tree.push_back(tree);
    if (!places_) {
      table_with_room(tree, 1).enter(node, place, nodes_.id.data());
    } else if (mark(node)) {
      places_[node] = place;
    }
  }

  // Replaces each of `ids` by its place, and adds those that are new. The tree of ids[k] is
  // trees[owner[k]]. Every id must be in range.
  void number(int32_t* ids, int32_t count, const std::vector<int32_t>& trees,
              const int32_t* owner) {
    prepare(count);
    if (places_) return number_in_array(ids, count);
    int32_t next = size();
    nodes_.id.resize(next + count);
    if (!disjoint_) return nodes_.id.resize(number_in_table<true>(0, ids, count, next));
    for (int32_t begin = 0, end = 0; begin < count; begin = end) {
      const int32_t tree = trees[owner[begin]];
      while (end < count && trees[owner[end]] == tree) ++end;
      next = number_in_table<false>(tree, ids + begin, end - begin, next);
      nodes_.tree.resize(next, tree);
    }
    nodes_.id.resize(next);
  }

  // -1 if it is not in the batch.
  int32_t place_of(int32_t node, int32_t tree) {
    if (places_) return seen_[node >> 6] >> (node & 63) & 1 ? places_[node] : -1;
    if (static_cast<size_t>(tree) >= tables_.size()) return -1;
    return tables_[tree].place_of(node, nodes_.id.data());
  }

 private:
  int32_t size() const { return static_cast<int32_t>(nodes_.id.size()); }

  PlaceTable& table_of(int32_t tree) {
    if (static_cast<size_t>(tree) >= tables_.size()) tables_.resize(size_t{1} + tree);
    return tables_[tree];
  }

  PlaceTable& table_with_room(int32_t tree, int32_t more) {
    PlaceTable& table = table_of(tree);
    table.reserve(more, nodes_.id.data(), arena_);
    return table;
  }

  // New nodes get the places from `next` on. Returns the first that is still free.
  template <bool kPrefetch>
  int32_t number_in_table(int32_t tree, int32_t* ids, int32_t count, int32_t next) {
    constexpr int32_t kAhead = 16;
    PlaceTable& table = table_with_room(tree, count);
    int32_t* const found = nodes_.id.data();
    for (int32_t k = 0; k < count; ++k) {
      if (kPrefetch && k < count - kAhead) table.prefetch(ids[k + kAhead]);
      ids[k] = table.enter(found[next] = ids[k], next, found);
      next += ids[k] == next;
    }
    return next;
  }

  // Returns whether it is new.
  bool mark(int32_t node) {
    const uint64_t word = seen_[node >> 6], bit = uint64_t{1} << (node & 63);
    seen_[node >> 6] = word | bit;
    return !(word & bit);
  }

  // Whether a node is new cannot be predicted, so these loops have no branch.
  void number_in_array(int32_t* ids, int32_t count) {
    const int32_t before = size();
    nodes_.id.resize(size_t{1} + before + std::min(count, node_count_));
    int32_t *const found = nodes_.id.data(), next = before;
    for (int32_t k = 0; k < count; ++k) next += mark(found[next] = ids[k]);
    for (int32_t place = before; place < next; ++place) places_[found[place]] = place;
    for (int32_t k = 0; k < count; ++k) ids[k] = places_[ids[k]];
    nodes_.id.resize(next);
  }

  // Checks that `more` nodes fit, and moves to the array if it is time.
  void prepare(int32_t more) {
    if (nodes_.id.size() + more >= std::numeric_limits<int32_t>::max())
      throw std::length_error("a batch must have fewer than 2^31 nodes");
    if (places_ || disjoint_) return;
    if (static_cast<size_t>(node_count_) > 16 * table_of(0).slots_for(more)) return;
    places_.reset(new int32_t[node_count_]);
    seen_.resize(node_count_ / 64 + 1);
    for (int32_t place = 0; place < size(); ++place) {
      if (mark(nodes_.id[place])) places_[nodes_.id[place]] = place;
    }
  }
};

}  // namespace gcn::cpu
