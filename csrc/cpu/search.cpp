// The radius search: one pass counts each query's neighbours, and a second lists them.
#include <atomic>
#include <memory>

#include "candidates.h"
#include "threads.h"

#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#endif

namespace pygno {
namespace {

// In this order the candidates of a cell are a few runs of memory.
std::unique_ptr<double[]> sorted_positions(const Balls& balls, const SortedPoints& sources) {
  std::unique_ptr<double[]> pos(new double[sources.size * balls.dim]);
  const int parts = threads_for(sources.size, 1 << 13);
  parallel(parts, [&](int64_t part) {
    for (int64_t k = sources.size * part / parts; k < sources.size * (part + 1) / parts; ++k) {
      const double* from = balls.source_pos + sources.index[k] * balls.dim;
      for (int axis = 0; axis < balls.dim; ++axis) pos[k * balls.dim + axis] = from[axis];
    }
  });
  return pos;
}

// Calls task(candidates, query, a query soon to come) for the queries, cell by cell, for as long as
// go_on() holds. Threads take chunks as they come free, because cells differ greatly in cost. The
// queries come in no order of their own, so their entries in `per_query` are fetched ahead.
template <class Task, class GoOn>
void for_each_query(const Balls& balls, const CellList& list, bool sorted, const int64_t* per_query,
                    Task task, GoOn go_on) {
  constexpr int64_t chunk = 256;
  const SortedPoints& queries = list.queries;
  const auto pos = sorted_positions(balls, list.sources);
  std::atomic<int64_t> next = 0;
  parallel(threads_for(queries.size, chunk), [&](int64_t) {
    Candidates candidates(balls, list, pos.get());
    int64_t key = -1;
    for (int64_t first; (first = next.fetch_add(chunk)) < queries.size;) {
      int64_t found = 0;
      for (int64_t k = first; k < std::min(first + chunk, queries.size); ++k) {
        const int64_t upcoming = queries.index[std::min(k + 8, queries.size - 1)];
        prefetch(per_query + upcoming, 1);
        prefetch(balls.query_pos + upcoming * balls.dim, 1);
        if (queries.key[k] != key) {
          key = queries.key[k];
          candidates.collect(key, queries.index[k], sorted);
        }
        found +=
            task(candidates, queries.index[k], queries.index[std::min(k + 3, queries.size - 1)]);
      }
      if (!go_on(found)) break;
    }
  });
}

// Faulting in a fresh edge list by small pages would take longer than the search.
void ask_for_huge_pages([[maybe_unused]] int64_t* array, [[maybe_unused]] int64_t size) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t page = 2 << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(array) + page - 1) / page * page;
  const uintptr_t end = reinterpret_cast<uintptr_t>(array + size) / page * page;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace

void count_neighbors(const Balls& balls, const CellList& list, int64_t limit, int64_t* count) {
  std::atomic<int64_t> total = 0;
  const auto count_row = [&](Candidates& candidates, int64_t row, int64_t) {
    int64_t found = 0;
    candidates.test(row, [&](const auto*, uint64_t mask) { found += std::popcount(mask); });
    return count[row] = found;
  };
  for_each_query(balls, list, false, count, count_row,
                 [&](int64_t found) { return (total += found) <= limit; });
}

void list_neighbors(const Balls& balls, const CellList& list, const int64_t* ptr, int64_t* source,
                    int64_t* query) {
  const Graph graph{ptr, source, false, 0, list.queries.size};
  ask_for_huge_pages(source, edge_count(graph));
  const auto list_row = [&](Candidates& candidates, int64_t row, int64_t soon) {
    int64_t* next = source + ptr[row];
    prefetch(source + ptr[soon], std::min<int64_t>(ptr[soon + 1] - ptr[soon], 256) + 7);
    candidates.test(row, [&](const auto* sources, uint64_t mask) {
      for (; mask; mask &= mask - 1) *next++ = sources[std::countr_zero(mask)].source;
    });
    return ptr[row + 1] - ptr[row];
  };
  for_each_query(balls, list, true, ptr, list_row, [](int64_t) { return true; });
  if (!query) return;
  ask_for_huge_pages(query, edge_count(graph));
  for_each_row(graph, 1,
               [&](int64_t row) { std::fill(query + ptr[row], query + ptr[row + 1], row); });
}

}  // namespace pygno
