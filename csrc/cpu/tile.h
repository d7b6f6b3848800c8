// The edges of a graph, a cache-sized tile at a time.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace pygno {

// A multiple of interleaved, and of every block height in matrix.h.
constexpr int tile_edges = 96;

// Consecutive edges that lie inside their balls. A tile may hold many rows or part of one.
template <class T>
class Tile {
 public:
  int size = 0;
  int64_t source[tile_edges], query[tile_edges];
  T coefficient[tile_edges];
  Profile profile[tile_edges];

  Tile(const Integral<T>& integral, const Graph& rows, int capacity)
      : integral_(integral),
        rows_(rows),
        capacity_(capacity),
        row_(rows.begin),
        edge_(rows.ptr[rows.begin]) {}

  // Moves on to the next edges, and says whether there were any.
  bool advance() {
    const Quadrature& quadrature = integral_.quadrature;
    const int64_t end = rows_.ptr[rows_.end];
    for (size = 0; size < capacity_ && edge_ < end; ++edge_) {
      if (!rows_.consecutive && edge_ + tile_edges < end) {
        const int64_t upcoming = rows_.index[edge_ + tile_edges];
        prefetch(quadrature.balls.source_pos + upcoming * quadrature.balls.dim, 1);
        prefetch(quadrature.quad_weight + upcoming, 1);
      }
      while (edge_ == rows_.ptr[row_ + 1]) ++row_;
      const int64_t i = rows_.source(row_, edge_);
      const double squared = quadrature.balls.squared_distance(i, row_);
      if (!quadrature.balls.contains(squared)) continue;
      source[size] = i;
      query[size] = row_;
      profile[size] = quadrature.profile(squared);
      // Jets carry their coefficients themselves.
      coefficient[size] = integral_.order > 0
                              ? 1
                              : static_cast<T>(quadrature.quad_weight[i] * profile[size].value *
                                               integral_.scale[row_]);
      ++size;
    }
    return size > 0;
  }

  // Asks for the sources' rows of an optional array shaped like the features. They are needed only
  // after the MLP has run, which hides the wait for them.
  [[gnu::always_inline]] void prefetch_sources(const T* array) const {
    const int64_t width = integral_.functions * integral_.channels;
    for (int e = 0; array && e < size; ++e) prefetch(array + source[e] * width, width);
  }

  // Calls task(first, last) for each run of edges that share a query.
  template <class Task>
  void for_each_run(Task task) const {
    for (int first = 0, last = 0; first < size; first = last) {
      while (last < size && query[last] == query[first]) ++last;
      task(first, last);
    }
  }

 private:
  const Integral<T>& integral_;
  Graph rows_;
  int capacity_;
  int64_t row_, edge_;
};

}  // namespace pygno
