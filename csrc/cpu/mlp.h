// The kernel's MLP on one tile of edges, forward and backward.
#pragma once

#include <vector>

#include "gelu.h"
#include "matrix.h"
#include "tile.h"

namespace pygno {

// Level 0 is the input and level l + 1 the output of layer l. Each row of values ends in a one,
// so that the bias and its gradient come out of the same products as the weights.
template <class T>
class TileMlp {
 public:
  TileMlp(const Integral<T>& integral, bool with_backward)
      : integral_(integral), mlp_(integral.mlp), with_backward_(with_backward) {
    for (int level = 0; level <= mlp_.layers; ++level) {
      values_.emplace_back(tile_edges, mlp_.width[level] + 1);
      if (with_backward) deltas_.emplace_back(tile_edges, mlp_.width[level]);
    }
    for (int l = 0; l < mlp_.layers; ++l) {
      const int in = mlp_.width[l], out = mlp_.width[l + 1];
      const T* matrix = mlp_.parameters + mlp_.start(l);
      weights_.emplace_back(in + 1, out).assign(matrix, in + 1, out);
      if (with_backward) transpose(matrix, in, out, transposes_.emplace_back(out, in).view());
    }
  }

  View<T> output() { return values_.back().view(); }

  // The gradient of the last layer's output, for the caller to set before `backward`. If that
  // layer is activated, `forward` leaves the slopes here, to be multiplied by.
  View<T> output_delta() { return deltas_.back().view(); }

  // The gradient of the scaled offsets, after `backward`, if that of the geometry was wanted.
  View<T> input_delta() { return deltas_.front().view(); }

  void forward(const Tile<T>& tile) {
    set_offsets(tile);
    for (int l = 0; l < mlp_.layers; ++l) {
      product<Product::assign>(values_[l].view(), weights_[l].view(), values_[l + 1].view(),
                               tile.size, mlp_.width[l] + 1, mlp_.width[l + 1]);
      if (l == 0) {
        add_term(integral_.source_term, tile.source, tile.size);
        add_term(integral_.query_term, tile.query, tile.size);
      }
      if (l + 1 == mlp_.layers && integral_.contraction != Contraction::outer) break;
      with_backward_ ? activate<true>(l + 1, tile.size) : activate<false>(l + 1, tile.size);
    }
  }

  void backward(const Tile<T>& tile, const Gradients<T>& gradients) {
    for (int l = mlp_.layers - 1; l >= 0; --l) {
      const int in = mlp_.width[l], out = mlp_.width[l + 1];
      const View<T> delta = deltas_[l + 1].view(), below = deltas_[l].view();
      const View<T> matrix{gradients.parameters + mlp_.start(l), out};
      product<Product::add_transposed>(values_[l].view(), delta, matrix, in + 1, tile.size, out);
      if (l > 0) {
        product<Product::scale>(delta, transposes_[l].view(), below, tile.size, out, in);
      } else if (gradients.source_pos) {
        product<Product::assign>(delta, transposes_[l].view(), below, tile.size, out, in);
      }
    }
    add_term_gradient(gradients.source_term, tile.source, tile.size);
    add_term_gradient(gradients.query_term, tile.query, tile.size);
  }

 private:
  void set_offsets(const Tile<T>& tile) {
    const Balls& balls = integral_.quadrature.balls;
    const double inverse_length = balls.inverse_length();
    for (int e = 0; e < tile.size; ++e) {
      T* input = values_[0][e];
      for (int axis = 0; axis < balls.dim; ++axis) {
        input[axis] =
            static_cast<T>(balls.offset(tile.source[e], tile.query[e], axis) * inverse_length);
      }
      input[balls.dim] = 1;
    }
  }

  void add_term(const T* term, const int64_t* node, int edges) {
    const int width = mlp_.width[1];
    for (int e = 0; term && e < edges; ++e) {
      add_scaled(values_[1][e], T{1}, term + node[e] * width, width);
    }
  }

  void add_term_gradient(T* gradient, const int64_t* node, int edges) {
    const int width = mlp_.width[1];
    for (int e = 0; gradient && e < edges; ++e) {
      add_scaled(gradient + node[e] * width, T{1}, deltas_[1][e], width);
    }
  }

  template <bool KeepSlopes>
  void activate(int level, int edges) {
    const int width = mlp_.width[level];
    const View<T> values = values_[level].view();
    const View<T> slopes = KeepSlopes ? deltas_[level].view() : values;
    for (int e = 0; e < edges; e += interleaved) {
      for (int c = 0; c < width; c += lanes<T>) gelu<KeepSlopes>(values.at(e, c), slopes.at(e, c));
    }
    for (int e = 0; e < edges; ++e) values[e][width] = 1;
  }

  const Integral<T>& integral_;
  const Mlp<T>& mlp_;
  bool with_backward_;
  std::vector<Matrix<T>> weights_, transposes_, values_, deltas_;
};

}  // namespace pygno
