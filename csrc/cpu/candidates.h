// The sources near one cell, laid out for a vectorised test against each of the cell's queries.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "adjacent.h"
#include "radix_sort.h"
#include "simd.h"

namespace pygno {

// Coordinates are float32, in radii from a query of the cell, so they are small wherever the cell
// lies. Only pairs within rounding of the ball's edge need the float64 test.
class Candidates {
 public:
  struct Entry {
    int64_t source, place;  // its number, and where it is in the list
  };

  // `sorted_pos` holds the sources' coordinates in the order of the list.
  Candidates(const Balls& balls, const CellList& list, const double* sorted_pos)
      : balls_(balls), list_(list), sorted_pos_(sorted_pos), adjacent_(list), query_(balls.dim) {}

  // Collects the sources around the cell `key`, which holds the query `anchor`. Sorting them once
  // here sorts the row of every query in the cell.
  void collect(int64_t key, int64_t anchor, bool sorted) {
    entries_.clear();
    adjacent_.for_each(key, [&](int64_t begin, int64_t end) {
      const size_t size = entries_.size();
      entries_.resize(size + end - begin);
      for (int64_t k = begin; k < end; ++k)
        entries_[size + k - begin] = {list_.sources.index[k], k};
    });
    if (sorted) sort();
    anchor_ = anchor;
    size_ = std::ssize(entries_);
    stride_ = (size_ + word - 1) / word * word;
    coordinates_.resize(stride_ * balls_.dim);
    Balls balls = balls_;
    balls.source_pos = sorted_pos_;
    const double inverse_length = balls.inverse_length();
    for (int axis = 0; axis < balls.dim; ++axis) {
      float* to = coordinates_.data() + axis * stride_;
      for (int64_t k = 0; k < size_; ++k) {
        to[k] = static_cast<float>(balls.offset(entries_[k].place, anchor, axis) * inverse_length);
      }
    }
  }

  // Calls visit(sources, mask) for each 64 candidates. Bit k says if sources[k] is in the ball.
  template <class Visit>
  void test(int64_t query, Visit visit) {
    const float tolerance = place(query);
    const Vec<float> inner = splat(1 - tolerance), outer = splat(1 + tolerance);
    for (int64_t first = 0; first < size_; first += word) {
      Vec<float> squared[vectors] = {};
      for (int axis = 0; axis < balls_.dim; ++axis) add_squares(first, axis, squared);
      uint64_t inside = 0, outside = 0;
      for (int v = 0; v < vectors; ++v) {
        inside |= lanes_below(squared[v], inner) << v * lanes<float>;
        outside |= lanes_below(outer, squared[v]) << v * lanes<float>;
      }
      const uint64_t real = ~uint64_t{0} >> std::max<int64_t>(first + word - size_, 0);
      const Entry* sources = entries_.data() + first;
      for (uint64_t unsure = real & ~(inside | outside); unsure; unsure &= unsure - 1) {
        const int k = std::countr_zero(unsure);
        inside |= uint64_t{balls_.contains(balls_.squared_distance(sources[k].source, query))} << k;
      }
      visit(sources, inside & real);
    }
  }

 private:
  static constexpr int word = 64, vectors = word / lanes<float>;

  // Sets the query's coordinates, and returns a bound on the error of squared distances near one.
  float place(int64_t query) {
    Balls between_queries = balls_;
    between_queries.source_pos = balls_.query_pos;
    double error = 0;
    for (int axis = 0; axis < balls_.dim; ++axis) {
      const double coordinate = between_queries.offset(query, anchor_, axis) / balls_.radius;
      query_[axis] = static_cast<float>(coordinate);
      error += 16 * std::numeric_limits<float>::epsilon() * (std::abs(coordinate) + 1);
    }
    // Distant cells can share a key. So far from the anchor, leave every pair to float64.
    return error < 0.25 ? static_cast<float>(error) : std::numeric_limits<float>::infinity();
  }

  void add_squares(int64_t first, int axis, Vec<float> (&squared)[vectors]) const {
    const float* coordinate = coordinates_.data() + axis * stride_ + first;
    const float period =
        balls_.period ? static_cast<float>(balls_.period[axis] / balls_.radius) : 0;
    for (int v = 0; v < vectors; ++v) {
      Vec<float> step = load(coordinate + v * lanes<float>) - query_[axis];
      if (period > 0) step -= period * (step * (1 / period) + rounder<float> - rounder<float>);
      squared[v] += step * step;
    }
  }

  void sort() {
    const auto by_source = [](const Entry& a, const Entry& b) { return a.source < b.source; };
    if (entries_.size() < 48) return std::sort(entries_.begin(), entries_.end(), by_source);
    int64_t low = entries_[0].source, high = low;
    for (const Entry& entry : entries_) {
      low = std::min(low, entry.source);
      high = std::max(high, entry.source);
    }
    const int bits = std::bit_width(static_cast<uint64_t>(high - low));
    radix_sort(entries_, spare_, bits, [low](const Entry& entry) { return entry.source - low; });
  }

  const Balls& balls_;
  const CellList& list_;
  const double* sorted_pos_;
  AdjacentRanges adjacent_;
  int64_t anchor_ = 0, size_ = 0, stride_ = 0;
  std::vector<Entry> entries_, spare_;
  std::vector<float> coordinates_, query_;  // [dim, stride] and [dim]
};

}  // namespace pygno
