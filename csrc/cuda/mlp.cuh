// The kernel's MLP on one tile of edges, forward and backward.
#pragma once

#include "tile.cuh"

namespace pygno {

// Copies the parameters to shared memory. The barrier in Tile::advance publishes them.
template <class T>
__device__ void load_mlp(const Tile<T>& tile, const Integral<T>& integral, int tile_edges) {
  const Mlp<T>& mlp = integral.mlp;
  for (int l = 0; l < mlp.layers; ++l) {
    const int in = mlp.width[l], out = mlp.width[l + 1];
    const T* matrix = mlp.parameters + mlp.start(l);
    for_each_entry(in + 1, out, [&](int k, int n) {
      tile.weights(l)[k < in ? k : padded(in)][n] = matrix[k * out + n];
    });
  }
  if (integral.contraction == Contraction::outer && static_cast<int>(threadIdx.x) < tile_edges) {
    tile.values(mlp.layers)[threadIdx.x][mlp.width[mlp.layers]] = 1;
  }
}

// With KeepSlopes, leaves each activation's slope in `deltas`, for the backward pass to multiply.
template <bool KeepSlopes, class T>
__device__ void mlp_forward(const Tile<T>& tile, const Integral<T>& integral) {
  constexpr T root_half = 0.70710678118654752440, density_at_zero = 0.39894228040143267794;
  const int layers = integral.mlp.layers;
  for (int l = 0; l < layers; ++l) {
    const int in = tile.width(l), out = tile.width(l + 1);
    const View<T> values = tile.values(l + 1), slopes = tile.deltas(l + 1);
    const T* bias = tile.weights(l)[padded(in)];
    const T* source_term = l == 0 ? integral.source_term : nullptr;
    const T* query_term = l == 0 ? integral.query_term : nullptr;
    const bool activated = l + 1 < layers || integral.contraction == Contraction::outer;
    product<Product::ab>(tile.values(l), tile.weights(l), tile.size, in, out,
                         [&](int e, int n, T z) {
                           z += bias[n];
                           if (source_term) z += source_term[tile.source()[e] * out + n];
                           if (query_term) z += query_term[tile.query()[e] * out + n];
                           if (activated) {
                             const T cdf = T{0.5} + T{0.5} * std::erf(z * root_half);
                             if (KeepSlopes)
                               slopes[e][n] = cdf + z * density_at_zero * std::exp(T{-0.5} * z * z);
                             z *= cdf;
                           }
                           values[e][n] = z;
                         });
    __syncthreads();
  }
}

// Takes the last level's deltas down to the first. The parameters' gradients gather in shared
// memory, where each entry belongs to one thread.
template <class T>
__device__ void mlp_backward(const Tile<T>& tile, const Integral<T>& integral,
                             const Gradients<T>& gradients) {
  for (int l = integral.mlp.layers - 1; l >= 0; --l) {
    const int in = tile.width(l), out = tile.width(l + 1);
    const View<T> delta = tile.deltas(l + 1), below = tile.deltas(l), sums = tile.weight_sums(l);
    product<Product::a_transposed_b>(tile.values(l), delta, in, tile.size, out,
                                     [&](int k, int n, T sum) { sums[k][n] += sum; });
    for (int n = block_threads - 1 - threadIdx.x; n < out; n += block_threads) {
      T sum = 0;
      for (int e = 0; e < tile.size; ++e) sum += delta[e][n];
      sums[in][n] += sum;
    }
    if (l > 0 || gradients.source_pos) {
      product<Product::ab_transposed>(
          delta, tile.weights(l), tile.size, out, in,
          [&](int e, int k, T sum) { below[e][k] = l > 0 ? below[e][k] * sum : sum; });
    }
    if (l == 0 && (gradients.source_term || gradients.query_term)) {
      for_each_entry(tile.size, out, [&](int e, int n) {
        if (gradients.source_term)
          atomicAdd(gradients.source_term + tile.source()[e] * out + n, delta[e][n]);
        if (gradients.query_term)
          atomicAdd(gradients.query_term + tile.query()[e] * out + n, delta[e][n]);
      });
    }
    __syncthreads();
  }
}

template <class T>
__device__ void add_parameter_gradients(const Tile<T>& tile, const Mlp<T>& mlp, T* gradient) {
  for (int l = 0; l < mlp.layers; ++l) {
    const int out = mlp.width[l + 1];
    T* matrix = gradient + mlp.start(l);
    for_each_entry(mlp.width[l] + 1, out, [&](int k, int n) {
      atomicAdd(matrix + k * out + n, tile.weight_sums(l)[k][n]);
    });
  }
}

}  // namespace pygno
