// The jets of the kernel times the coefficient, on one tile of edges, forward and backward.
#pragma once

#include "jets.h"
#include "mlp.h"

namespace pygno {

// Used as a TileMlp is. Each matrix holds one stream after another, with `capacity` rows for each.
// The rows past the tile's size have zero coefficients, and so add nothing.
template <class T>
class JetMlp : public Layers<T> {
  using Layers<T>::integral_, Layers<T>::mlp_, Layers<T>::values_, Layers<T>::deltas_;

 public:
  static constexpr int capacity = tile_edges / 4;

  JetMlp(const Integral<T>& integral, bool with_backward)
      : Layers<T>(integral, capacity, capacity * jet_streams(integral.mlp.width[0], integral.order),
                  with_backward),
        jets_(mlp_.width[0], integral.order),
        rows_(capacity * jets_.streams),
        width_(mlp_.width[mlp_.layers]),
        output_(rows_, width_ + 1),
        output_delta_(rows_, width_) {
    for (int axis = 0; axis < mlp_.width[0]; ++axis) {
      for (int e = 0; e < capacity; ++e) values_[0][(1 + axis) * capacity + e][axis] = 1;
    }
    for (int level = 0; level <= mlp_.layers; ++level) {
      inputs_.emplace_back(rows_, mlp_.width[level]);
      slopes_.emplace_back(3 * capacity, mlp_.width[level]);
    }
  }

  View<T> output(int stream) { return output_.view().at(stream * capacity); }
  View<T> output_delta(int stream) { return output_delta_.view().at(stream * capacity); }

  void forward(const Tile<T>& tile) {
    for (int level = 1; level <= mlp_.layers; ++level) {
      const bool activated = this->is_activated(level);
      this->apply(level - 1, tile, rows_, (activated ? inputs_ : values_)[level].view());
      if (activated) activate(level);
    }
    for (int e = 0; e < capacity; ++e) {
      Jets::Jet jet{};
      if (e < tile.size) {
        jet = jets_.coefficient(integral_.quadrature, tile.source[e], tile.query[e],
                                integral_.scale + tile.query[e] * jets_.streams);
      }
      std::copy(jet.begin(), jet.end(), coefficient_[e]);
    }
    const bool outer = integral_.contraction == Contraction::outer;
    multiply<false>(values_.back().view(), output_.view(), width_ + outer);
    if (outer && this->with_backward_) {
      std::fill_n(output_delta_[0], rows_ * output_delta_.view().stride, T{1});
    }
  }

  void backward(const Tile<T>& tile, const Gradients<T>& gradients) {
    multiply<true>(output_delta_.view(), deltas_.back().view(), width_);
    for (int l = mlp_.layers - 1; l >= 0; --l) {
      if (this->is_activated(l + 1)) activate_backward(l + 1);
      this->add_gradients(l, tile, rows_, gradients);
      if (l > 0) this->template pull_back<Product::assign>(l, rows_);
    }
  }

 private:
  // One vector of one edge in every stream of a matrix.
  struct Streams {
    T* first;
    int64_t stride;

    Streams(View<T> matrix, int e, int c)
        : first(matrix[e] + c), stride(matrix.stride * capacity) {}
    Vec<T> operator[](int s) const { return load(first + s * stride); }
    void set(int s, Vec<T> value) const { store(first + s * stride, value); }
    void add(int s, Vec<T> value) const { set(s, (*this)[s] + value); }
  };

  // The product rule with the coefficients, or its adjoint.
  template <bool Adjoint>
  void multiply(View<T> from, View<T> to, int width) const {
    std::fill_n(to.data, rows_ * to.stride, T{0});
    for (const auto [result, left, right] : jets_.leibniz) {
      const View<T> in = from.at((Adjoint ? result : right) * capacity);
      const View<T> out = to.at((Adjoint ? right : result) * capacity);
      for (int c = 0; c < width; c += lanes<T>) {
        for (int e = 0; e < capacity; ++e) {
          store(out[e] + c, load(out[e] + c) + coefficient_[e][left] * load(in[e] + c));
        }
      }
    }
  }

  // The chain rule through GELU, whose first three derivatives are left in slopes_.
  void activate(int level) {
    const int width = mlp_.width[level];
    const View<T> values = values_[level].view(), inputs = inputs_[level].view();
    const View<T> slopes = slopes_[level].view();
    for (int first = 0; first < capacity; first += interleaved) {
      for (int c = 0; c < width; c += lanes<T>) {
        for (int e = first; e < first + interleaved; ++e) store(values[e] + c, load(inputs[e] + c));
        const Rows<T> density = gelu<true>(values.at(first, c), slopes.at(first, c));
        for (int e = first; e < first + interleaved; ++e) {
          const Streams z(inputs, e, c), out(values, e, c), slope(slopes, e, c);
          const Vec<T> square = z[0] * z[0], rise = slope[0], zero{};
          // gelu holds the density constant from 10 on, where it has long ceased to matter.
          const Vec<T> bend = square < T{100} ? density[e - first] * (T{2} - square) : zero;
          slope.set(1, bend);
          slope.set(2, square < T{100} ? density[e - first] * z[0] * (square - T{4}) : zero);
          for (int s = 1; s < jets_.streams; ++s) out.set(s, rise * z[s]);
          for (const auto [s, a, b] : jets_.pairs) out.add(s, bend * z[a] * z[b]);
        }
      }
    }
    for (int row = 0; row < rows_; ++row) values[row][width] = row < capacity;
  }

  void activate_backward(int level) {
    for (int e = 0; e < capacity; ++e) {
      for (int c = 0; c < mlp_.width[level]; c += lanes<T>) {
        const Streams z(inputs_[level].view(), e, c), delta(deltas_[level].view(), e, c);
        const Streams slope(slopes_[level].view(), e, c);
        const Vec<T> rise = slope[0], bend = slope[1];
        Vec<T> linear{}, quadratic{};
        for (int s = 1; s < jets_.streams; ++s) linear += delta[s] * z[s];
        for (int a = 1; a <= mlp_.width[0]; ++a) delta.set(a, rise * delta[a]);
        for (const auto [s, a, b] : jets_.pairs) {
          const Vec<T> second = delta[s];
          quadratic += second * z[a] * z[b];
          delta.add(a, bend * second * z[b]);
          delta.add(b, bend * second * z[a]);
          delta.set(s, rise * second);
        }
        delta.set(0, rise * delta[0] + bend * linear + slope[2] * quadratic);
      }
    }
  }

  const Jets jets_;
  const int rows_, width_;
  std::vector<Matrix<T>> inputs_, slopes_;  // of each level's activation
  Matrix<T> output_, output_delta_;
  T coefficient_[capacity][max_streams];
};

}  // namespace pygno
