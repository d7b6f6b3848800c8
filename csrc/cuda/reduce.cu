// Sums, maxima and dot products over the rows of a graph. Each warp takes a share of the edges.
#include <limits>

#include "shares.cuh"

namespace pygno {
namespace {

template <class T>
struct WeightedMessage {
  Messages<T> messages;
  const T* weight;

  // Reads one column, whose head is worked out only once.
  __device__ auto reader(int64_t column) const {
    const int64_t head = column / messages.channels, width = messages.heads * messages.channels;
    return [=, this](int64_t row, int64_t edge) {
      const T x = messages.x[messages.graph.source(row, edge) * width + column];
      return weight ? weight[edge * messages.heads + head] * x : x;
    };
  }
};

struct EdgeWeight {
  Quadrature quadrature;

  __device__ auto reader(int64_t) const {
    return [this](int64_t row, int64_t edge) {
      return quadrature.weight(quadrature.graph.source(row, edge), row);
    };
  }
};

template <class T, class Message, class Combine>
__global__ void __launch_bounds__(block_threads, 2)
    reduce_kernel(const RowOutput<T> output, const Message message, int lanes, T identity,
                  Combine combine) {
  const int64_t strips = ceil_div<int64_t>(output.width, lanes);
  const int slot = lane() / lanes, slots = warp_lanes / lanes;
  for (int64_t task = grid_thread() / warp_lanes; task < output.shares.count * strips;
       task += grid_threads() / warp_lanes) {
    const int64_t share = task / strips, column = task % strips * lanes + lane() % lanes;
    const bool in_row = column < output.width;
    const auto read = message.reader(column);
    output.shares.for_each_run(share, [&](int64_t row, Span run) {
      T partial = identity;
      if (in_row) {
        for (int64_t edge = run.first + slot; edge < run.last; edge += slots) {
          partial = combine(partial, read(row, edge));
        }
      }
      partial = fold_lanes(partial, lanes, warp_lanes, combine);
      if (in_row && slot == 0) output.target(share, run.first, row)[column] = partial;
    });
  }
}

template <class T, class Message, class Combine>
void reduce_rows(const Graph& graph, const Message& message, int64_t width, T identity,
                 Combine combine, T* out) {
  const int lanes = lanes_for(width);
  const auto output = RowOutput<T>::make(graph, device_warps(), warp_grain, out, width);
  const int64_t warps = output.shares.count * ceil_div<int64_t>(width, lanes);
  fill(out, (graph.end - graph.begin) * width, identity);
  launch(reduce_kernel<T, Message, Combine>, blocks_for(warps * warp_lanes), 0, output, message,
         lanes, identity, combine);
  add_carries(output, combine);
}

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    edge_dot_kernel(const Shares shares, const Messages<T> messages, int lanes, const T* y,
                    T* out) {
  const int64_t heads = messages.heads, channels = messages.channels;
  const int slot = lane() / lanes, slots = warp_lanes / lanes;
  shares.for_each_run(grid_thread() / warp_lanes, [&](int64_t row, Span run) {
    // All lanes make the same number of turns, because they shuffle in each.
    for (int64_t first = run.first * heads; first < run.last * heads; first += slots) {
      const int64_t item = first + slot;
      const bool in_run = item < run.last * heads;
      T sum = 0;
      if (in_run) {
        const int64_t edge = heads == 1 ? item : item / heads, head = item - edge * heads;
        const T* left = messages.x + (messages.graph.source(row, edge) * heads + head) * channels;
        const T* right = y + (row * heads + head) * channels;
        for (int64_t c = lane() % lanes; c < channels; c += lanes) sum += left[c] * right[c];
      }
      sum = fold_lanes(sum, 1, lanes, Plus{});
      if (in_run && lane() % lanes == 0) out[item] = sum;
    }
  });
}

__global__ void invert_totals_kernel(double* totals, int64_t size) {
  for (int64_t k = grid_thread(); k < size; k += grid_threads()) totals[k] = scale_for(totals[k]);
}

}  // namespace

template <class T>
void row_sum(const Messages<T>& messages, const T* weight, T* out) {
  reduce_rows(messages.graph, WeightedMessage<T>{messages, weight},
              messages.heads * messages.channels, T{0}, Plus{}, out);
}

template <class T>
void row_max(const Messages<T>& messages, T* out) {
  reduce_rows(messages.graph, WeightedMessage<T>{messages, nullptr},
              messages.heads * messages.channels, -std::numeric_limits<T>::infinity(), Larger{},
              out);
}

template <class T>
void edge_dot(const Messages<T>& messages, const T* y, T* out) {
  const Shares shares{messages.graph, device_warps(), warp_grain};
  launch(edge_dot_kernel<T>, shares.count / block_warps, 0, shares, messages,
         lanes_for(messages.channels), y, out);
}

void normalizing_scale(const Quadrature& quadrature, int order, double* scale) {
  if (order > 0) throw std::invalid_argument("the GPU has no jets");
  const int64_t rows = quadrature.graph.end;
  reduce_rows(quadrature.graph, EdgeWeight{quadrature}, 1, 0.0, Plus{}, scale);
  launch(invert_totals_kernel, blocks_for(rows), 0, scale, rows);
}

template void row_sum(const Messages<float>&, const float*, float*);
template void row_sum(const Messages<double>&, const double*, double*);
template void row_max(const Messages<float>&, float*);
template void row_max(const Messages<double>&, double*);
template void edge_dot(const Messages<float>&, const float*, float*);
template void edge_dot(const Messages<double>&, const double*, double*);

}  // namespace pygno
