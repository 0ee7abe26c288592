// Gives the nodes of one type their places in a batch.
#pragma once

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "sample.h"

namespace gcn::cpu {

// A hash table that grows with the batch. Once the graph is not much larger than that, an array
// over all its nodes takes over. Both live for one batch, so calls share no state.
class Numbering {
  SampledNodes& nodes_;
  int32_t node_count_;
  bool disjoint_;
  std::vector<int32_t> table_;  // a place, or -1
  // The array is never cleared. A bit for each node tells whether it has been written.
  std::unique_ptr<int32_t[]> places_;
  std::vector<uint64_t> seen_;

 public:
  Numbering(SampledNodes& nodes, int32_t node_count, bool disjoint)
      : nodes_(nodes), node_count_(node_count), disjoint_(disjoint) {}

  // A seed that is named twice gets two places, and edges come from the first.
  void add_seed(int32_t node, int32_t tree) {
    reserve(1);
    append(node, tree);
    enter(size() - 1);
  }

  // Replaces each of `ids` by its place, and adds those that are new. The tree of ids[k] is
  // trees[owner[k]]. Every id must be in range.
  void number(int32_t* ids, int32_t count, const std::vector<int32_t>& trees,
              const int32_t* owner) {
    reserve(count);
    if (places_) return number_in_array(ids, count);
    constexpr int32_t kAhead = 16;
    const auto tree_of = [&](int32_t k) { return disjoint_ ? trees[owner[k]] : 0; };
    for (int32_t k = 0; k < count; ++k) {
      if (k < count - kAhead)
        __builtin_prefetch(&table_[home(ids[k + kAhead], tree_of(k + kAhead))]);
      const int32_t tree = tree_of(k);
      int32_t& slot = slot_of(ids[k], tree);
      if (slot < 0) slot = size(), append(ids[k], tree);
      ids[k] = slot;
    }
  }

  // -1 if it is not in the batch.
  int32_t place_of(int32_t node, int32_t tree) {
    if (places_) return seen_[node >> 6] >> (node & 63) & 1 ? places_[node] : -1;
    return table_.empty() ? -1 : slot_of(node, tree);
  }

 private:
  int32_t size() const { return static_cast<int32_t>(nodes_.id.size()); }

  void append(int32_t node, int32_t tree) {
    nodes_.id.push_back(node);
    if (disjoint_) nodes_.tree.push_back(tree);
  }

  // Lets the node at `place` be found, unless it has an earlier place.
  void enter(int32_t place) {
    const int32_t node = nodes_.id[place];
    if (places_) {
      if (mark(node)) places_[node] = place;
    } else if (int32_t& slot = slot_of(node, disjoint_ ? nodes_.tree[place] : 0); slot < 0) {
      slot = place;
    }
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

  size_t home(int32_t node, int32_t tree) const {
    const uint64_t key = static_cast<uint64_t>(tree) << 32 | static_cast<uint32_t>(node);
    return static_cast<size_t>(__uint128_t{key * 0x9e3779b97f4a7c15} * table_.size() >> 64);
  }

  int32_t& slot_of(int32_t node, int32_t tree) {
    for (size_t slot = home(node, tree);; slot = (slot + 1) & (table_.size() - 1)) {
      int32_t& place = table_[slot];
      if (place < 0 || (nodes_.id[place] == node && (!disjoint_ || nodes_.tree[place] == tree)))
        return place;
    }
  }

  void reserve(int32_t more) {
    const size_t most = nodes_.id.size() + more;
    if (most >= std::numeric_limits<int32_t>::max())
      throw std::length_error("a batch must have fewer than 2^31 nodes");
    if (places_ || 2 * most < table_.size()) return;
    size_t slots = 64;
    while (slots <= 2 * most) slots *= 2;
    if (!disjoint_ && static_cast<size_t>(node_count_) <= 32 * slots) {
      places_.reset(new int32_t[node_count_]);
      seen_.resize(node_count_ / 64 + 1);
    } else {
      table_.assign(slots, -1);
    }
    for (int32_t place = 0; place < size(); ++place) enter(place);
  }
};

}  // namespace gcn::cpu
