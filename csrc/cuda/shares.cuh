// Equal shares of a graph's edges, whatever the lengths of its rows.
//
// A row's result goes to the output from the share in which the row begins. A share that begins
// inside a row puts that piece in its own row of `carries`, and `add_carries` then folds the pieces
// in order. So the work is balanced, and the result does not depend on how it was scheduled.
#pragma once

#include "kernels.h"
#include "launch.cuh"

namespace pygno {

constexpr int64_t warp_grain = 128;  // for shares that warps take

struct Span {
  int64_t first, last;
};

struct Continuation {
  int64_t row, pieces;
};

// The row of an edge, given a row that is not after it. It gallops, because it is usually near.
__device__ inline int64_t row_of(const Graph& graph, int64_t edge, int64_t row) {
  int64_t step = 1;
  for (; row + step < graph.end && graph.ptr[row + step] <= edge; step *= 2) row += step;
  for (step /= 2; step > 0; step /= 2) {
    if (row + step < graph.end && graph.ptr[row + step] <= edge) row += step;
  }
  return row;
}

// The number of edges is read on the device, so that the host never waits for it.
struct Shares {
  Graph graph;
  int64_t count;
  int64_t grain;  // a share is a multiple of this many edges, so the last ones may be empty

  __device__ Span operator[](int64_t share) const {
    const int64_t first = graph.ptr[graph.begin], last = graph.ptr[graph.end];
    const int64_t size = ceil_div(last - first, count * grain) * grain;
    return {lesser(first + share * size, last), lesser(first + (share + 1) * size, last)};
  }

  // If this share is the first to continue a row: the row, and how many shares continue it.
  __device__ Continuation continuation(int64_t share) const {
    const Span span = (*this)[share];
    if (span.first == span.last) return {};
    const int64_t row = row_of(graph, span.first, graph.begin);
    const int64_t size = span.first - (*this)[share - 1].first;
    if (graph.ptr[row] == span.first || graph.ptr[row] < span.first - size) return {};
    return {row, ceil_div(graph.ptr[row + 1] - span.first, size)};
  }

  // Calls visit(row, edges) for each row's part of a share.
  template <class Visit>
  __device__ void for_each_run(int64_t share, Visit visit) const {
    const Span span = (*this)[share];
    for (int64_t edge = span.first, row = graph.begin; edge < span.last;) {
      row = row_of(graph, edge, row);
      const Span run{edge, lesser(graph.ptr[row + 1], span.last)};
      visit(row, run);
      edge = run.last;
    }
  }
};

template <class T>
struct RowOutput {
  Shares shares;
  T* out;      // [rows, width], from graph.begin on
  T* carries;  // [shares - 1, width]
  int64_t width;

  // Takes as many of the `wanted` shares as the stream's scratch has carries for.
  static RowOutput make(const Graph& graph, int64_t wanted, int64_t grain, T* out, int64_t width) {
    const Stream& stream = current_stream();
    const int64_t room = stream.scratch_bytes / std::max<int64_t>(1, width * sizeof(T));
    const Shares shares{graph, std::clamp<int64_t>(wanted, 1, room + 1), grain};
    return {shares, out, static_cast<T*>(stream.scratch), width};
  }

  // Where a share that begins at the edge `first` puts its part of a row.
  __device__ T* target(int64_t share, int64_t first, int64_t row) const {
    const Graph& graph = shares.graph;
    return graph.ptr[row] < first ? carries + (share - 1) * width
                                  : out + (row - graph.begin) * width;
  }
};

template <class T, class Combine>
__global__ void add_carries_kernel(const RowOutput<T> output, Combine combine) {
  const Shares& shares = output.shares;
  const Graph& graph = shares.graph;
  for (int64_t k = grid_thread(); k < (shares.count - 1) * output.width; k += grid_threads()) {
    const int64_t share = k / output.width + 1, column = k % output.width;
    const auto [row, pieces] = shares.continuation(share);
    if (pieces == 0) continue;
    T* result = output.out + (row - graph.begin) * output.width + column;
    T total = *result;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      total = combine(total, output.carries[k + piece * output.width]);
    }
    *result = total;
  }
}

template <class T, class Combine>
void add_carries(const RowOutput<T>& output, Combine combine) {
  launch(add_carries_kernel<T, Combine>, blocks_for((output.shares.count - 1) * output.width), 0,
         output, combine);
}

}  // namespace pygno
