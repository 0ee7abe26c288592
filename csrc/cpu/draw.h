// Draws some of one node's edges. Each result is an offset into its row.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

namespace gcn::cpu {

// SplitMix64 (Steele et al., 2014). A row needs only a few numbers, and this starts a stream in a
// fraction of the time of one block of Philox.
class Stream {
  static constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  uint64_t state_;

  static uint64_t mix(uint64_t z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }

 public:
  Stream(uint64_t key, uint64_t number) : state_(mix(key + number * kGolden)) {}

  uint64_t bits() { return mix(state_ += kGolden); }
  // In [0, limit). The chances differ by at most one part in 2^33.
  int32_t below(int32_t limit) {
    return static_cast<int32_t>(__uint128_t{bits()} * static_cast<uint32_t>(limit) >> 64);
  }
  // In (0, 1).
  double fraction() { return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52; }
};

// The offsets that have been drawn from one row.
class Marks {
  static constexpr int32_t kShort = 4096;
  std::vector<int32_t> last_row_;  // for a short row: the last row that marked each offset
  std::vector<int32_t> table_;     // for a long one: a hash set
  int32_t row_ = 0;
  bool is_short_ = true;

  int32_t& slot_of(int32_t offset) {
    const size_t mask = table_.size() - 1;
    size_t slot = static_cast<uint64_t>(offset) * 0x9e3779b97f4a7c15 >> 32 & mask;
    while (table_[slot] >= 0 && table_[slot] != offset) slot = (slot + 1) & mask;
    return table_[slot];
  }

 public:
  explicit Marks(int32_t most) : last_row_(most ? kShort : 0) {
    size_t slots = 1;
    while (slots < size_t{2} * most) slots *= 2;
    table_.resize(slots);
  }

  void start_row(int32_t degree) {
    ++row_, is_short_ = degree <= kShort;
    if (!is_short_) std::fill(table_.begin(), table_.end(), -1);
  }
  bool has(int32_t offset) {
    return is_short_ ? last_row_[offset] == row_ : slot_of(offset) == offset;
  }
  void add(int32_t offset) {
    if (is_short_) {
      last_row_[offset] = row_;
    } else {
      slot_of(offset) = offset;
    }
  }
};

// If all the weights are 0, the chances are equal.
inline int32_t by_weight(Stream& random, int32_t degree, const double* cumulative) {
  const double total = cumulative[degree - 1];
  if (!(total > 0)) return random.below(degree);
  const double* found =
      std::lower_bound(cumulative, cumulative + degree - 1, random.fraction() * total);
  return static_cast<int32_t>(found - cumulative);
}

// One thread's tools for drawing `count` different offsets from each of many longer rows. It calls
// take(k, offset) for each k below `count`.
class alignas(64) Drawer {
  int32_t count_;
  Marks drawn_;
  std::vector<std::pair<double, int32_t>> heap_;

 public:
  // All memory is taken here, because a task must not throw.
  Drawer(int32_t count, bool weighted)
      : count_(count), drawn_(count), heap_(weighted ? count : 0) {}

  // Floyd's algorithm, whose cost does not grow with the degree.
  template <class Take>
  void distinct(Stream random, int32_t degree, const Take& take) {
    drawn_.start_row(degree);
    for (int32_t k = 0, top = degree - count_; top < degree; ++k, ++top) {
      int32_t pick = random.below(top + 1);
      pick += drawn_.has(pick) * (top - pick);  // a branch here could not be predicted
      drawn_.add(pick), take(k, pick);
    }
  }

  // As if each were drawn by weight from those that are left.
  template <class Take>
  void distinct(Stream random, int32_t degree, const double* weight, const double* cumulative,
                const Take& take) {
    drawn_.start_row(degree);
    int32_t k = 0;
    // Drawing again after a repeat is quick, until a few edges hold nearly all the weight.
    for (int64_t tries = int64_t{4} * count_ + degree / 8; tries > 0 && k < count_; --tries) {
      const int32_t pick = by_weight(random, degree, cumulative);
      if (!drawn_.has(pick)) drawn_.add(pick), take(k++, pick);
    }
    if (k < count_) race(random, degree, weight, count_ - k);
    for (auto winner = heap_.begin(); k < count_; ++winner) take(k++, winner->second);
  }

 private:
  // Draws `more` into the heap in one pass over the row (Efraimidis and Spirakis, 2006): each edge
  // arrives after an exponential time whose rate is its weight, and the first to arrive win.
  void race(Stream random, int32_t degree, const double* weight, int32_t more) {
    constexpr double kLast = 1e4;  // after the logarithm of any time, for a weight of 0
    const auto first = heap_.begin(), full = first + more;
    auto end = first;
    for (int32_t offset = 0; offset < degree; ++offset) {
      if (drawn_.has(offset)) continue;
      const double u = random.fraction(), w = weight[offset];
      const double time = w > 0 ? std::log(-std::log(u)) - std::log(w) : kLast + u;
      if (end == full) {
        if (time >= first->first) continue;
        std::pop_heap(first, end--);
      }
      *end++ = {time, offset};
      std::push_heap(first, end);
    }
  }
};

}  // namespace gcn::cpu
