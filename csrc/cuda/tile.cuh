// A block's shared memory: one tile of edges, the MLP, and everything computed from them.
#pragma once

#include "matrix.cuh"
#include "shares.cuh"

namespace pygno {

// Byte offsets into shared memory, worked out by the host. Level 0 is the MLP's input and level
// l + 1 the output of layer l. A layer's matrix is padded to whole quads of rows, and its bias
// follows in one more row. A scalar or diagonal kernel's last deltas overwrite its last values.
struct Layout {
  int edges;  // in a tile; zero if even the smallest does not fit
  int bytes;
  int source, query, profile, inside, run, runs, coefficient, sensitivity;
  int gathered, upstream, pulled;
  int values[max_layers + 1], deltas[max_layers + 1];
  int weights[max_layers], weight_sums[max_layers];
};

// The largest tile that fits in `limit` bytes.
template <class T>
Layout plan_layout(const Mlp<T>& mlp, int64_t wide_channels, Contraction contraction, bool backward,
                   int limit) {
  const int channels = static_cast<int>(std::min<int64_t>(wide_channels, limit));
  const int hidden = mlp.width[mlp.layers];
  const bool outer = contraction == Contraction::outer;
  for (int edges = 64; edges >= 16; edges /= 2) {
    Layout layout{};
    int64_t used = 0;
    const auto take = [&](int64_t count, int64_t size) {
      const int64_t offset = used;
      used += ceil_div<int64_t>(count * size, 32) * 32;
      return static_cast<int>(offset);
    };
    const auto matrix = [&](int rows, int columns) {
      return take(int64_t{rows} * stride_for(columns), sizeof(T));
    };
    layout.source = take(edges, sizeof(int64_t));
    layout.query = take(edges, sizeof(int64_t));
    layout.profile = take(edges, sizeof(Profile));
    layout.inside = take(edges, sizeof(bool));
    layout.run = take(edges + 1, sizeof(int));
    layout.runs = take(1, sizeof(int));
    layout.coefficient = take(edges, sizeof(T));
    layout.sensitivity = take(edges, sizeof(T));
    if (outer || !backward) layout.gathered = matrix(edges, channels);
    if (outer && backward) {
      layout.upstream = matrix(padded(hidden + 1), channels);
      layout.pulled = matrix(edges, hidden);
    }
    for (int level = 0; level <= mlp.layers; ++level) {
      const bool last = level == mlp.layers;
      layout.values[level] = matrix(edges, mlp.width[level] + (last && outer));
      if (!backward) continue;
      layout.deltas[level] =
          last && !outer ? layout.values[level] : matrix(edges, mlp.width[level]);
    }
    for (int l = 0; l < mlp.layers; ++l) {
      layout.weights[l] = matrix(padded(mlp.width[l]) + 1, mlp.width[l + 1]);
      if (backward) layout.weight_sums[l] = matrix(mlp.width[l] + 1, mlp.width[l + 1]);
    }
    layout.edges = edges;
    layout.bytes = static_cast<int>(used);
    if (used <= limit) return layout;
  }
  return {};
}

// Consecutive edges of the block's share. A tile may hold many rows or part of one. An edge outside
// its ball keeps its place, with a zero offset and coefficient.
template <class T>
class Tile {
 public:
  int size = 0;

  // Clears shared memory, which zeroes the padding of every matrix for good.
  __device__ Tile(const Integral<T>& integral, const Layout& layout, Span share)
      : integral_(integral), layout_(layout), rest_(share), row_(integral.quadrature.graph.begin) {
    for (int k = threadIdx.x; k < layout.bytes / 4; k += block_threads) array<int>(0)[k] = 0;
    __syncthreads();
  }

  __device__ int64_t* source() const { return array<int64_t>(layout_.source); }
  __device__ int64_t* query() const { return array<int64_t>(layout_.query); }
  __device__ Profile* profile() const { return array<Profile>(layout_.profile); }
  __device__ bool* inside() const { return array<bool>(layout_.inside); }
  __device__ T* coefficient() const { return array<T>(layout_.coefficient); }
  __device__ T* sensitivity() const { return array<T>(layout_.sensitivity); }

  // The edges run()[r] <= e < run()[r + 1] share a query, for r < runs().
  __device__ int* run() const { return array<int>(layout_.run); }
  __device__ int& runs() const { return *array<int>(layout_.runs); }

  __device__ int width(int level) const { return integral_.mlp.width[level]; }
  __device__ View<T> values(int level) const {
    const bool ends_in_one =
        level == integral_.mlp.layers && integral_.contraction == Contraction::outer;
    return view(layout_.values[level], width(level) + ends_in_one);
  }
  __device__ View<T> deltas(int level) const { return view(layout_.deltas[level], width(level)); }
  __device__ View<T> weights(int l) const { return view(layout_.weights[l], width(l + 1)); }
  __device__ View<T> weight_sums(int l) const { return view(layout_.weight_sums[l], width(l + 1)); }

  __device__ int channels() const { return static_cast<int>(integral_.channels); }
  __device__ View<T> gathered() const { return view(layout_.gathered, channels()); }
  __device__ View<T> upstream() const { return view(layout_.upstream, channels()); }
  __device__ View<T> pulled() const { return view(layout_.pulled, width(integral_.mlp.layers)); }

  // Moves on to the next edges, and says whether there were any. All threads must have finished
  // with the last ones.
  __device__ bool advance() {
    size = static_cast<int>(lesser<int64_t>(layout_.edges, rest_.last - rest_.first));
    if (size == 0) return false;
    if (static_cast<int>(threadIdx.x) < size) load_edge(threadIdx.x);
    rest_.first += size;
    __syncthreads();
    // The last warp has the least to do in the first layer, whose barrier publishes the runs.
    if (threadIdx.x / warp_lanes == block_warps - 1) find_runs();
    return true;
  }

 private:
  template <class Element>
  __device__ Element* array(int offset) const {
    return reinterpret_cast<Element*>(shared_memory() + offset);
  }

  __device__ View<T> view(int offset, int columns) const {
    return {array<T>(offset), stride_for(columns)};
  }

  __device__ void load_edge(int e) {
    const Quadrature& quadrature = integral_.quadrature;
    const Balls& balls = quadrature.balls;
    row_ = row_of(quadrature.graph, rest_.first + e, row_);
    const int64_t i = quadrature.graph.source(row_, rest_.first + e);
    const double squared = balls.squared_distance(i, row_);
    const Profile mollifier = quadrature.profile(squared);
    const double length = balls.contains(squared) ? balls.inverse_length() : 0;
    source()[e] = i;
    query()[e] = row_;
    inside()[e] = balls.contains(squared);
    profile()[e] = mollifier;
    coefficient()[e] =
        static_cast<T>(quadrature.quad_weight[i] * mollifier.value * integral_.scale[row_]);
    sensitivity()[e] = 0;
    for (int axis = 0; axis < balls.dim; ++axis) {
      values(0)[e][axis] = static_cast<T>(balls.offset(i, row_, axis) * length);
    }
  }

  __device__ void find_runs() const {
    int found = 0;
    for (int first = 0; first < size; first += warp_lanes) {
      const int e = first + lane();
      const bool starts = e < size && (e == 0 || query()[e] != query()[e - 1]);
      const unsigned starters = __ballot_sync(all_lanes, starts);
      if (starts) run()[found + __popc(starters & ((1u << lane()) - 1))] = e;
      found += __popc(starters);
    }
    if (lane() == 0) {
      run()[found] = size;
      runs() = found;
    }
  }

  const Integral<T>& integral_;
  const Layout& layout_;
  Span rest_;
  int64_t row_;  // of this thread's edge
};

}  // namespace pygno
