// Parallel loops on torch's own threads: they obey torch.set_num_threads and survive a fork.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels.h"

namespace pygno {

// The number of threads worth starting for `work`, if each should get at least `grain` of it.
int threads_for(int64_t work, int64_t grain);

void run_parts(int parts, void (*task)(int64_t begin, int64_t end, void* context), void* context);

// Calls task(part) for 0 <= part < parts.
template <class Task>
void parallel(int parts, Task task) {
  const auto run = [](int64_t begin, int64_t end, void* context) {
    for (int64_t part = begin; part < end; ++part) (*static_cast<Task*>(context))(part);
  };
  run_parts(parts, run, &task);
}

inline int64_t edge_count(const Graph& graph) {
  return graph.ptr[graph.end] - graph.ptr[graph.begin];
}

// Calls task(part, rows) on `parts` runs of whole rows with about as many edges each. The runs
// depend on the graph and `parts` alone, which makes results repeat bit for bit.
template <class Task>
void parallel_rows(const Graph& graph, int parts, Task task) {
  const auto boundary = [&](int64_t part) -> int64_t {
    if (part == parts) return graph.end;
    const int64_t edge = graph.ptr[graph.begin] + edge_count(graph) * part / parts;
    return std::lower_bound(graph.ptr + graph.begin, graph.ptr + graph.end, edge) - graph.ptr;
  };
  parallel(parts, [&](int64_t part) {
    task(part,
         Graph{graph.ptr, graph.index, graph.consecutive, boundary(part), boundary(part + 1)});
  });
}

// Calls task(row) for each row, where an edge costs about `cost` arithmetic operations.
template <class Task>
void for_each_row(const Graph& graph, int64_t cost, Task task) {
  const int parts = threads_for(edge_count(graph) * cost, 1 << 16);
  parallel_rows(graph, parts, [&](int64_t, const Graph& rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) task(row);
  });
}

}  // namespace pygno
