// An order of a graph's rows and sources in which most of what a row reads is in the cache.
#pragma once

#include <span>

#include "simd.h"
#include "threads.h"

namespace pygno {

// A row of the graph and its edges.
struct Turn {
  int64_t row, first, last;
};

using Turns = std::span<const Turn>;

// In a sample whose sources, at `source_bytes` each, overflow the cache, rows and sources follow
// Morton's curve. The place of a source in that order is its slot.
class Layout {
 public:
  Layout(const Quadrature& given, int64_t source_bytes);
  Layout(const Layout&) = delete;

  Quadrature quadrature;    // whose coordinates and weights of the sources go by slot
  std::vector<Turn> turns;  // the rows that have edges

  int64_t slot_of(int64_t source) const { return slots_.empty() ? source : slots_[source]; }
  int64_t source_in(int64_t slot) const { return slots_.empty() ? slot : sources_[slot]; }

  void slots_of(const int64_t* sources, int count, int64_t* slots) const {
    const int32_t* table = slots_.empty() ? nullptr : slots_.data();
    for (int e = 0; e < count; ++e) slots[e] = table ? table[sources[e]] : sources[e];
  }

  // Calls task(part, turns) on `parts` runs with about as many edges each. The runs depend on the
  // turns and `parts` alone, which makes results repeat bit for bit.
  template <class Task>
  void parallel_turns(int parts, Task task) const {
    std::vector<size_t> boundary(parts + 1, turns.size());
    const int64_t total = edge_count(quadrature.graph);
    int64_t edges = 0, part = 0;
    for (size_t k = 0; k < turns.size() && part < parts; ++k) {
      while (part < parts && edges * parts >= total * part) boundary[part++] = k;
      edges += turns[k].last - turns[k].first;
    }
    parallel(parts, [&](int64_t p) {
      task(p, Turns(turns).subspan(boundary[p], boundary[p + 1] - boundary[p]));
    });
  }

  // The rows are scattered in memory, so a turn's edges and query are fetched before it comes.
  [[gnu::always_inline]] void prefetch_turn(const Turn& turn) const {
    prefetch(quadrature.balls.query_pos + turn.row * quadrature.balls.dim, 1);
    if (quadrature.graph.consecutive) return;
    const int64_t edges = std::min<int64_t>(turn.last - turn.first, 64);
    prefetch(quadrature.graph.index + turn.first, edges + 7);
  }

 private:
  struct Sample;
  std::vector<Sample> find_samples() const;
  void sort_rows(const Sample& sample);
  void sort_sources(const Sample& sample);
  void fill_slots();

  std::vector<int32_t> slots_, sources_;
  std::vector<double> pos_, weight_;
};

}  // namespace pygno
