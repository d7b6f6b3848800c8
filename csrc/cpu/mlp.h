// The kernel's MLP on one tile of edges, forward and backward.
#pragma once

#include <vector>

#include "gelu.h"
#include "matrix.h"
#include "tile.h"

namespace pygno {

// The linear layers, on a matrix of rows. Level 0 is the input and level l + 1 the output of layer
// l. Each row of values ends in a number that multiplies the bias, so that the bias and its
// gradient come out of the same products as the weights. The first rows are the tile's edges.
template <class T>
class Layers {
 public:
  // Where the tile puts its scaled offsets.
  View<T> input() { return values_.front().view(); }

  // The gradient of the scaled offsets, after a backward pass for that of the geometry.
  View<T> input_delta() { return deltas_.front().view(); }

 protected:
  Layers(const Integral<T>& integral, int edges, int rows, bool with_backward)
      : integral_(integral), mlp_(integral.mlp), with_backward_(with_backward) {
    for (int level = 0; level <= mlp_.layers; ++level) {
      values_.emplace_back(rows, mlp_.width[level] + 1);
      if (with_backward) deltas_.emplace_back(rows, mlp_.width[level]);
    }
    for (int e = 0; e < edges; ++e) values_[0][e][mlp_.width[0]] = 1;
    for (int l = 0; l < mlp_.layers; ++l) {
      const int in = mlp_.width[l], out = mlp_.width[l + 1];
      const T* matrix = mlp_.parameters + mlp_.start(l);
      weights_.emplace_back(in + 1, out).assign(matrix, in + 1, out);
      if (with_backward) transpose(matrix, in, out, transposes_.emplace_back(out, in).view());
    }
  }

  bool is_activated(int level) const {
    return level < mlp_.layers || integral_.contraction == Contraction::outer;
  }

  void apply(int l, const Tile<T>& tile, int rows, View<T> out) {
    const int width = mlp_.width[l + 1];
    const View<T> in = values_[l].view(), matrix = weights_[l].view();
    if (integral_.order == 0) {  // All rows end in a one.
      product<Product::affine>(in, matrix, out, rows, mlp_.width[l], width);
    } else {
      product<Product::assign>(in, matrix, out, rows, mlp_.width[l] + 1, width);
    }
    if (l > 0) return;
    const auto add_term = [&](const T* term, const int64_t* node) {
      for (int e = 0; term && e < tile.size; ++e)
        add_scaled(out[e], T{1}, term + node[e] * width, width);
    };
    add_term(integral_.source_term, tile.source);
    add_term(integral_.query_term, tile.query);
  }

  // What layer l's parameters and terms get from the deltas of its output.
  void add_gradients(int l, const Tile<T>& tile, int rows, const Gradients<T>& gradients) {
    const int width = mlp_.width[l + 1];
    const View<T> delta = deltas_[l + 1].view(),
                  matrix{gradients.parameters + mlp_.start(l), width};
    product<Product::add_transposed>(values_[l].view(), delta, matrix, mlp_.width[l] + 1, rows,
                                     width);
    if (l > 0) return;
    const auto add_to_term = [&](T* term, const int64_t* node) {
      for (int e = 0; term && e < tile.size; ++e)
        add_scaled(term + node[e] * width, T{1}, delta[e], width);
    };
    add_to_term(gradients.source_term, tile.source);
    add_to_term(gradients.query_term, tile.query);
  }

  template <Product Kind>
  void pull_back(int l, int rows) {
    product<Kind>(deltas_[l + 1].view(), transposes_[l].view(), deltas_[l].view(), rows,
                  mlp_.width[l + 1], mlp_.width[l]);
  }

  const Integral<T>& integral_;
  const Mlp<T>& mlp_;
  bool with_backward_;
  std::vector<Matrix<T>> weights_, transposes_, values_, deltas_;
};

template <class T>
class TileMlp : public Layers<T> {
  using Layers<T>::mlp_, Layers<T>::values_, Layers<T>::deltas_;

 public:
  static constexpr int capacity = tile_edges;

  TileMlp(const Integral<T>& integral, bool with_backward)
      : Layers<T>(integral, capacity, capacity, with_backward) {}

  View<T> output(int /* stream */) { return values_.back().view(); }

  // The gradient of the last layer's output, for the caller to set before `backward`. If that
  // layer is activated, `forward` leaves factors here, to be multiplied by.
  View<T> output_delta(int /* stream */) { return deltas_.back().view(); }

  void forward(const Tile<T>& tile) {
    for (int l = 0; l < mlp_.layers; ++l) {
      this->apply(l, tile, tile.size, values_[l + 1].view());
      if (!this->is_activated(l + 1)) break;
      this->with_backward_ ? activate<true>(l + 1, tile.size) : activate<false>(l + 1, tile.size);
    }
  }

  void backward(const Tile<T>& tile, const Gradients<T>& gradients) {
    for (int l = mlp_.layers - 1; l >= 0; --l) {
      this->add_gradients(l, tile, tile.size, gradients);
      if (l > 0) this->template pull_back<Product::scale>(l, tile.size);
    }
    if (gradients.source_pos) this->template pull_back<Product::assign>(0, tile.size);
  }

 private:
  template <bool KeepSlopes>
  void activate(int level, int edges) {
    const int width = mlp_.width[level];
    const View<T> values = values_[level].view();
    const View<T> slopes = KeepSlopes ? deltas_[level].view() : values;
    for (int e = 0; e < edges; e += interleaved) {
      for (int c = 0; c < width; c += lanes<T>)
        gelu_alone<KeepSlopes>(values.at(e, c), slopes.at(e, c));
    }
    for (int e = 0; e < edges; ++e) values[e][width] = 1;
  }
};

}  // namespace pygno
