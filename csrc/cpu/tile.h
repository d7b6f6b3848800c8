// The edges of a graph, a cache-sized tile at a time.
#pragma once

#include "ball.h"
#include "layout.h"
#include "matrix.h"
#include "recent.h"

namespace pygno {

// A multiple of interleaved, and of every block height in matrix.h.
constexpr int tile_edges = 96;

// Edges that lie inside their balls. A tile may hold many rows or part of one.
template <class T>
class Tile {
 public:
  int size = 0;
  int64_t source[tile_edges], query[tile_edges];
  int64_t place[tile_edges];  // the query's row in the output; with mixing, its turn's number
  T coefficient[tile_edges];
  Profile profile[tile_edges];

  // The scaled offsets go to the first columns of `offsets`, which has `capacity` rows.
  Tile(const Integral<T>& integral, const Layout& layout, Turns turns, View<T> offsets,
       int capacity)
      : integral_(integral),
        layout_(layout),
        turns_(turns),
        offsets_(offsets),
        capacity_(capacity) {}

  // Moves on to the next edges, and says whether there were any.
  bool advance() {
    size = 0;
    with_dim(integral_.quadrature.balls, [&](auto dim) {
      while (size < capacity_ && done_ < std::ssize(turns_)) take_from_row<dim>();
    });
    return size > 0;
  }

  // Asks for the new sources' features and their optional gradients. They are needed only after the
  // MLP has run, which hides the wait for them.
  [[gnu::always_inline]] void prefetch_sources(Recent& recent, const T* grad_features) const {
    const int64_t width = integral_.functions * integral_.channels;
    for (const int64_t i : recent.unseen(source, size)) {
      prefetch(integral_.features + i * width, width);
      if (grad_features) prefetch(grad_features + i * width, width);
    }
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
  template <int Dim>
  [[gnu::flatten]] void take_from_row() {
    const Quadrature quadrature = layout_.quadrature;
    const Turn turn = turns_[done_];
    if (taken_ == 0 && done_ + 2 < std::ssize(turns_)) {
      layout_.prefetch_turn(turns_[done_ + 2]);
      prefetch(integral_.scale + turns_[done_ + 2].row, 1);
    }
    const Ball<Dim> ball(quadrature, turn.row);
    const View<T> offsets = offsets_;
    const bool is_jet = integral_.order > 0;  // Jets carry their coefficients themselves.
    const double scale = is_jet ? 0 : integral_.scale[turn.row];
    int64_t edge = turn.first + taken_;
    const int64_t row = integral_.mixing ? done_ : turn.row - quadrature.graph.begin;
    int e = size;
    for (const int64_t last = std::min(turn.last, edge + capacity_ - e); edge < last; ++edge) {
      const int64_t i = quadrature.graph.source(turn.row, edge), slot = layout_.slot_of(i);
      double q;
      if (!ball.measure(slot, q, [&](int a, double t) { offsets[e][a] = static_cast<T>(t); }))
        continue;
      const Profile shape = quadrature.mollifier(q);
      source[e] = i;
      query[e] = turn.row;
      place[e] = row;
      profile[e] = shape;
      coefficient[e++] =
          is_jet ? 1 : static_cast<T>(quadrature.quad_weight[slot] * shape.value * scale);
    }
    size = e;
    taken_ = edge < turn.last ? edge - turn.first : 0;
    if (edge == turn.last) ++done_;
  }

  const Integral<T>& integral_;
  const Layout& layout_;
  Turns turns_;
  int64_t done_ = 0, taken_ = 0;  // whole turns, and edges of the next
  View<T> offsets_;
  int capacity_;
};

}  // namespace pygno
