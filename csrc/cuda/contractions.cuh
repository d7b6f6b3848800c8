// The ways in which the MLP's output meets the features; see Contraction in kernels.h.
//
// The backward functions set the last level's deltas and each edge's sensitivity, the derivative of
// the loss with respect to its coefficient. Every function here ends with a barrier.
#pragma once

#include "tile.cuh"

namespace pygno {

// Where the features of one function at an edge's source begin.
template <class T>
__device__ int64_t feature_row(const Tile<T>& tile, const Integral<T>& integral, int e,
                               int64_t function) {
  return (tile.source()[e] * integral.functions + function) * integral.channels;
}

// Adds one function's share of the tile to the output, and leaves its weighted features gathered.
// An entry gets one addition between two barriers, so their order is fixed; they are atomic only
// so that the thread need not wait for the old value.
template <class T>
__device__ void contract(const Tile<T>& tile, const Integral<T>& integral, int64_t function,
                         const RowOutput<T>& output, int64_t first_edge) {
  const int channels = tile.channels(), hidden = tile.width(integral.mlp.layers);
  const View<T> kernel = tile.values(integral.mlp.layers), f = tile.gathered();
  for_each_entry(tile.size, channels, [&](int e, int c) {
    f[e][c] =
        tile.coefficient()[e] * integral.features[feature_row(tile, integral, e, function) + c];
  });
  __syncthreads();
  const int* run = tile.run();
  const auto target = [&](int r) {
    return output.target(blockIdx.x, first_edge, tile.query()[run[r]]);
  };
  if (integral.contraction == Contraction::outer) {
    for (int r = 0; r < tile.runs(); ++r) {
      T* out = target(r) + function * (hidden + 1) * channels;
      product<Product::a_transposed_b>(
          kernel.from_row(run[r]), f.from_row(run[r]), hidden + 1, run[r + 1] - run[r], channels,
          [&](int h, int c, T sum) { atomicAdd(out + h * channels + c, sum); });
    }
  } else {
    for_each_entry(tile.runs(), channels, [&](int r, int c) {
      const int k = integral.contraction == Contraction::scalar ? 0 : c;
      T sum = 0;
      for (int e = run[r]; e < run[r + 1]; ++e) sum += kernel[e][k] * f[e][c];
      atomicAdd(target(r) + function * channels + c, sum);
    });
  }
  __syncthreads();
}

// A warp takes an edge, and its lanes the channels.
template <class T>
__device__ void channelwise_backward(const Tile<T>& tile, const Integral<T>& integral,
                                     const T* grad_out, T* grad_features) {
  const View<T> kernel = tile.values(integral.mlp.layers), delta = tile.deltas(integral.mlp.layers);
  const bool scalar = integral.contraction == Contraction::scalar;
  const int64_t width = integral.functions * integral.channels;
  for (int e = threadIdx.x / warp_lanes; e < tile.size; e += block_warps) {
    const T* grad = grad_out + (tile.query()[e] - integral.quadrature.graph.begin) * width;
    const int64_t source = feature_row(tile, integral, e, 0);
    const T coefficient = tile.coefficient()[e];
    T total = 0;
    for (int c = lane(); c < tile.channels(); c += warp_lanes) {
      const T k = kernel[e][scalar ? 0 : c];
      T overlap = 0;
      for (int64_t column = c; column < width; column += integral.channels) {
        overlap += grad[column] * integral.features[source + column];
        if (grad_features)
          atomicAdd(grad_features + source + column, coefficient * k * grad[column]);
      }
      if (!scalar) delta[e][c] = coefficient * overlap;
      total += scalar ? overlap : k * overlap;
    }
    total = fold_lanes(total, 1, warp_lanes, Plus{});
    if (lane() == 0) tile.sensitivity()[e] = scalar ? kernel[e][0] * total : total;
    if (lane() == 0 && scalar) delta[e][0] = coefficient * total;
  }
  __syncthreads();
}

// With G the gradient of a row's moments, its edges' hidden values H get F G', and their features H
// G.
template <class T>
__device__ void outer_backward(const Tile<T>& tile, const Integral<T>& integral, const T* grad_out,
                               const Gradients<T>& gradients, const RowOutput<T>& output,
                               int64_t first_edge) {
  const int channels = tile.channels(), level = integral.mlp.layers, hidden = tile.width(level);
  const View<T> upstream = tile.upstream(), pulled = tile.pulled();
  for (int64_t function = 0; function < integral.functions; ++function) {
    contract(tile, integral, function, output, first_edge);
    for (int r = 0; r < tile.runs(); ++r) {
      const int first = tile.run()[r], edges = tile.run()[r + 1] - first;
      const int64_t row = tile.query()[first] - integral.quadrature.graph.begin;
      const T* grad = grad_out + row * output.width + function * (hidden + 1) * channels;
      for_each_entry(hidden + 1, channels,
                     [&](int h, int c) { upstream[h][c] = grad[h * channels + c]; });
      __syncthreads();
      product<Product::ab_transposed>(tile.gathered().from_row(first), upstream, edges, channels,
                                      hidden,
                                      [&](int k, int h, T sum) { pulled[first + k][h] += sum; });
      product<Product::ab>(tile.values(level).from_row(first), upstream, edges, hidden + 1,
                           channels, [&](int k, int c, T sum) {
                             const int e = first + k;
                             const int64_t at = feature_row(tile, integral, e, function) + c;
                             if (gradients.features)
                               atomicAdd(gradients.features + at, tile.coefficient()[e] * sum);
                             if (gradients.source_pos)
                               atomicAdd(tile.sensitivity() + e, integral.features[at] * sum);
                           });
      __syncthreads();
    }
  }
  for_each_entry(tile.size, hidden, [&](int e, int h) {
    tile.deltas(level)[e][h] *= pulled[e][h];
    pulled[e][h] = 0;
  });
  __syncthreads();
}

}  // namespace pygno
