// Sums, maxima and dot products over the rows of a graph.
#include <limits>

#include "kernels.h"
#include "simd.h"
#include "threads.h"

namespace pygno {
namespace {

// Rows are read in runs of this many edges. A run stays in the cache from one vector of channels
// to the next, and summing run by run keeps the rounding error of a long row small.
constexpr int64_t run_edges = 128;

// out[row, head] = the fold with `combine` of message(edge, head, vector of x) over the row.
template <class T, class Message, class Combine>
void reduce_rows(const Messages<T>& messages, T identity, Message message, Combine combine,
                 T* out) {
  const Graph& graph = messages.graph;
  const int64_t channels = messages.channels, width = messages.heads * channels;
  for_each_row(graph, width, [&](int64_t row) {
    std::fill_n(out + row * width, width, identity);
    for (int64_t first = graph.ptr[row]; first < graph.ptr[row + 1]; first += run_edges) {
      const int64_t last = std::min(first + run_edges, graph.ptr[row + 1]);
      for (int64_t head = 0; head < messages.heads; ++head) {
        for (int64_t c = 0; c < channels; c += lanes<T>) {
          const int64_t column = head * channels + c, rest = channels - c;
          Vec<T> partial = splat(identity);
          for (int64_t edge = first; edge < last; ++edge) {
            const T* x = messages.x + graph.source(row, edge) * width + column;
            partial = combine(partial, message(edge, head, load(x, rest)));
          }
          T* result = out + row * width + column;
          store(result, combine(load(result, rest), partial), rest);
        }
      }
    }
  });
}

constexpr auto unweighted = [](int64_t, int64_t, auto x) { return x; };

}  // namespace

template <class T>
void row_sum(const Messages<T>& messages, const T* weight, T* out) {
  const auto plus = [](Vec<T> a, Vec<T> b) { return a + b; };
  if (!weight) return reduce_rows(messages, T{0}, unweighted, plus, out);
  const auto weighted = [&](int64_t edge, int64_t head, Vec<T> x) {
    return weight[edge * messages.heads + head] * x;
  };
  reduce_rows(messages, T{0}, weighted, plus, out);
}

template <class T>
void row_max(const Messages<T>& messages, T* out) {
  const auto larger = [](Vec<T> a, Vec<T> b) { return b > a ? b : a; };
  reduce_rows(messages, -std::numeric_limits<T>::infinity(), unweighted, larger, out);
}

template <class T>
void edge_dot(const Messages<T>& messages, const T* y, T* out) {
  const Graph& graph = messages.graph;
  const int64_t heads = messages.heads, channels = messages.channels;
  for_each_row(graph, heads * channels, [&](int64_t row) {
    for (int64_t edge = graph.ptr[row]; edge < graph.ptr[row + 1]; ++edge) {
      const T* x = messages.x + graph.source(row, edge) * heads * channels;
      for (int64_t head = 0; head < heads; ++head) {
        out[edge * heads + head] =
            dot(x + head * channels, y + (row * heads + head) * channels, channels);
      }
    }
  });
}

template void row_sum(const Messages<float>&, const float*, float*);
template void row_sum(const Messages<double>&, const double*, double*);
template void row_max(const Messages<float>&, float*);
template void row_max(const Messages<double>&, double*);
template void edge_dot(const Messages<float>&, const float*, float*);
template void edge_dot(const Messages<double>&, const double*, double*);

}  // namespace pygno
