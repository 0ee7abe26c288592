// Random inputs, a small graph, and the comparison with a plain loop's numbers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "cpu/api.h"
#include "cpu/jobs.h"

namespace gcn::test {

constexpr int kThreads = 2;
using Numbers = std::vector<double>;
#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

inline std::mt19937 generator;
inline std::string current_case;
inline int64_t checks = 0, failures = 0;

inline void expect(bool holds, const std::string& what) {
  ++checks;
  if (!holds && ++failures <= 20)
    std::printf("FAILED %s: %s\n", current_case.c_str(), what.c_str());
}

// An array in any of the four formats, converted by the compiler and not by the kernels' code.
class Array {
  Dtype dtype_;
  std::vector<char> bytes_;

  template <class T>
  T read(int64_t i) const {
    T value;
    std::memcpy(&value, &bytes_[i * sizeof value], sizeof value);
    return value;
  }

  template <class T>
  void write(int64_t i, T value) {
    std::memcpy(&bytes_[i * sizeof value], &value, sizeof value);
  }

 public:
  const int64_t rows, width;

  // Full of NaN, so that an output which is never written shows.
  Array(Dtype dtype, int64_t rows, int64_t width)
      : dtype_(dtype), bytes_(rows * width * size_of(dtype), '\xff'), rows(rows), width(width) {}

  // Multiples of 1/64 from -1 to 1. Every format holds them and their sums, so ties are exact.
  static Array random(Dtype dtype, int64_t rows, int64_t width) {
    Array array(dtype, rows, width);
    for (int64_t i = 0; i < rows * width; ++i) array.set(i, generator() % 129 / 64.0 - 1);
    return array;
  }

  void* data() { return bytes_.data(); }
  Rows view() { return {data(), width}; }
  double operator()(int64_t row, int64_t column) const { return (*this)[row * width + column]; }

  double operator[](int64_t i) const {
    if (dtype_ == Dtype::kFloat64) return read<double>(i);
    if (dtype_ == Dtype::kFloat32) return read<float>(i);
    if (dtype_ == Dtype::kFloat16) return read<Half>(i);
    const uint32_t word = uint32_t{read<uint16_t>(i)} << 16;
    float value;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }

  void set(int64_t i, double value) {
    if (dtype_ == Dtype::kFloat64) return write(i, value);
    if (dtype_ == Dtype::kFloat32) return write(i, static_cast<float>(value));
    if (dtype_ == Dtype::kFloat16) return write(i, static_cast<Half>(value));
    const int last_bit = std::isnormal(value) ? std::max(std::ilogb(value), -126) - 7 : 0;
    const float rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_bit)), last_bit);
    uint32_t word;
    std::memcpy(&word, &rounded, sizeof word);
    write<uint16_t>(i, word >> 16);
  }

  // Within the precision of `inputs`, relative to the largest expected number.
  void expect_close(const Numbers& expected, Dtype inputs, const char* what) const {
    constexpr double kTolerance[] = {3e-5, 1e-11, 2e-3, 2e-2};
    double allowed = 0;
    for (double value : expected) allowed = std::max(allowed, std::abs(value));
    allowed = std::max(allowed, 1.0) * kTolerance[static_cast<int>(inputs)];
    int64_t i = 0;
    while (i < rows * width && std::abs((*this)[i] - expected.at(i)) <= allowed) ++i;
    expect(i == rows * width, what + (" differs at " + std::to_string(i)));
  }
};

// Unsorted, with duplicates and self loops. Node 0 is a hub, and the last node has no edges.
class Graph {
  struct Compressed {
    std::vector<int32_t> rowptr, col, order;
  };
  Compressed forms_[2];

 public:
  const int32_t nodes, edges;
  std::vector<int32_t> source, target;

  Graph(int32_t nodes, int32_t edges, int32_t hub) : nodes(nodes), edges(edges) {
    for (int32_t e = 0; e < edges; ++e) {
      source.push_back(generator() % (nodes - 1));
      target.push_back(e < hub ? 0 : generator() % (nodes - 1));
    }
    for (const bool transposed : {false, true}) {
      const auto &row = transposed ? source : target, &col = transposed ? target : source;
      Compressed& form = forms_[transposed];
      form = {std::vector<int32_t>(nodes + 1), col, col};
      cpu::sort_by_row({row.data(), col.data(), edges, nodes, form.rowptr.data(), form.col.data(),
                        form.order.data()},
                       kThreads);
    }
  }

  Csr csr(bool transposed = false) const {
    const Compressed& form = forms_[transposed];
    return {nodes, nodes, edges, form.rowptr.data(), form.col.data(), form.order.data()};
  }
};

}  // namespace gcn::test
