// A residual MLP that is scaled and shifted for each sample, on tiles of points that stay in the
// cache. The backward pass computes each tile again.
#include <cmath>
#include <vector>

#include "gelu.h"
#include "matrix.h"
#include "threads.h"

namespace pygno {
namespace {

constexpr int tile_points = 48;        // a multiple of the rows of every product and of GELU
constexpr double norm_epsilon = 1e-5;  // that of torch's layer_norm

template <class T>
class Linear {
 public:
  Linear(int inputs, int outputs)
      : inputs_(inputs),
        outputs_(outputs),
        weight_(outputs, inputs),
        transpose_(inputs + 1, outputs) {}

  // Takes the layer with this number from a stack.
  void choose(const LinearStack<const T>& stack, int64_t number) {
    const T* weight = stack.weight + number * outputs_ * inputs_;
    weight_.assign(weight, outputs_, inputs_);
    transpose(weight, outputs_, inputs_, transpose_.view());
    std::copy_n(stack.bias + number * outputs_, outputs_, transpose_[inputs_]);
    number_ = number;
  }

  void apply(View<T> x, View<T> y, int rows) {
    product<Product::affine>(x, transpose_.view(), y, rows, inputs_, outputs_);
  }

  template <Product Kind>
  void backward(View<T> x, View<T> grad_y, View<T> grad_x, int rows, const LinearStack<T>& sums) {
    const View<T> grad_weight{sums.weight + number_ * outputs_ * inputs_, inputs_};
    product<Product::add_transposed>(grad_y, x, grad_weight, outputs_, rows, inputs_);
    T* grad_bias = sums.bias + number_ * outputs_;
    for (int c = 0; c < outputs_; c += lanes<T>) {
      Vec<T> sum{};
      for (int r = 0; r < rows; ++r) sum += load(grad_y[r] + c);
      add_to(grad_bias + c, sum, outputs_ - c);
    }
    product<Kind>(grad_y, weight_.view(), grad_x, rows, outputs_, inputs_);
  }

 private:
  int inputs_, outputs_;
  Matrix<T> weight_, transpose_;  // The latter ends in the bias.
  int64_t number_ = 0;
};

// hidden += second(gelu(first(scale * layer_norm(hidden) + shift))), with the shift after the scale
// in `film`.
template <class T>
class ResidualBlock {
 public:
  ResidualBlock(const LinearStack<const T>& layers, int number, int channels)
      : channels_(channels),
        first_(channels, channels),
        second_(channels, channels),
        normed_(tile_points, channels),
        modulated_(tile_points, channels),
        activated_(tile_points, channels),
        slopes_(tile_points, channels),
        averaging_(channels, T{1} / channels) {
    first_.choose(layers, 2 * number);
    second_.choose(layers, 2 * number + 1);
  }

  template <bool KeepSlopes>
  void forward(View<T> hidden, const T* film, View<T> scratch, int rows) {
    const int width = channels_;
    for (int r = 0; r < rows; ++r) {
      const T mean = dot(hidden[r], averaging_.data(), width);
      for (int c = 0; c < width; c += lanes<T>) store(normed_[r] + c, load(hidden[r] + c) - mean);
    }
    for (int r = 0; r < rows; ++r) {
      const T variance = dot(normed_[r], normed_[r], width) / width;
      inverse_std_[r] = 1 / std::sqrt(variance + static_cast<T>(norm_epsilon));
    }
    for (int c = 0; c < width; c += lanes<T>) {
      const Vec<T> scale = load(film + c, width - c), shift = load(film + width + c, width - c);
      for (int r = 0; r < rows; ++r) {
        const Vec<T> normed = load(normed_[r] + c) * inverse_std_[r];
        store(normed_[r] + c, normed);
        store(modulated_[r] + c, normed * scale + shift);
      }
    }
    first_.apply(modulated_.view(), activated_.view(), rows);
    for (int r = 0; r < rows; r += interleaved) {
      for (int c = 0; c < width; c += lanes<T>)
        gelu_alone<KeepSlopes>(activated_.view().at(r, c), slopes_.view().at(r, c));
    }
    second_.apply(activated_.view(), scratch, rows);
    for (int r = 0; r < rows; ++r) add_scaled(hidden[r], T{1}, scratch[r], width);
  }

  // Turns the gradient of the block's output into that of its input.
  void backward(View<T> grad, const T* film, View<T> scratch, int rows, const LinearStack<T>& sums,
                T* grad_film) {
    const int width = channels_;
    second_.template backward<Product::scale>(activated_.view(), grad, slopes_.view(), rows, sums);
    first_.template backward<Product::assign>(modulated_.view(), slopes_.view(), scratch, rows,
                                              sums);
    for (int c = 0; c < width; c += lanes<T>) {
      const Vec<T> scale = load(film + c, width - c);
      Vec<T> grad_scale{}, grad_shift{};
      for (int r = 0; r < rows; ++r) {
        const Vec<T> grad_modulated = load(scratch[r] + c);
        grad_scale += grad_modulated * load(normed_[r] + c);
        grad_shift += grad_modulated;
        store(scratch[r] + c, grad_modulated * scale);
      }
      add_to(grad_film + c, grad_scale, width - c);
      add_to(grad_film + width + c, grad_shift, width - c);
    }
    for (int r = 0; r < rows; ++r) {
      const T mean = dot(scratch[r], averaging_.data(), width);
      const T along = dot(scratch[r], normed_[r], width) / width;
      for (int c = 0; c < width; c += lanes<T>) {
        const Vec<T> across = load(scratch[r] + c) - mean - along * load(normed_[r] + c);
        add_to(grad[r] + c, across * inverse_std_[r], width - c);
      }
    }
  }

 private:
  int channels_;
  Linear<T> first_, second_;
  Matrix<T> normed_, modulated_, activated_, slopes_;
  std::vector<T> averaging_;
  T inverse_std_[tile_points] = {};
};

// Some consecutive points of one sample.
struct PointTile {
  int64_t sample, first;
  int rows;
};

template <class T>
class TileNetwork {
 public:
  explicit TileNetwork(const ModulatedMlp<T>& mlp)
      : mlp_(mlp),
        lift_(mlp.inputs, mlp.channels),
        project_(mlp.channels, mlp.outputs),
        x_(tile_points, mlp.inputs),
        grad_x_(tile_points, mlp.inputs),
        hidden_(tile_points, mlp.channels),
        grad_hidden_(tile_points, mlp.channels),
        scratch_(tile_points, mlp.channels),
        out_(tile_points, mlp.outputs) {
    lift_.choose(mlp.lift, 0);
    for (int k = 0; k < mlp.depth; ++k) blocks_.emplace_back(mlp.blocks, k, mlp.channels);
  }

  void forward(const PointTile& tile, T* out) {
    find_hidden<false>(tile);
    project_.apply(hidden_.view(), out_.view(), tile.rows);
    copy_out(out_, tile, mlp_.outputs, out);
  }

  void backward(const PointTile& tile, const T* grad_out, const ModulatedGradients<T>& sums) {
    find_hidden<true>(tile);
    const View<T> grad = grad_hidden_.view();
    out_.assign(grad_out + tile.first * mlp_.outputs, tile.rows, mlp_.outputs);
    project_.template backward<Product::assign>(hidden_.view(), out_.view(), grad, tile.rows,
                                                sums.project);
    for (int k = mlp_.depth - 1; k >= 0; --k) {
      const int64_t at = film_of(tile, k);
      blocks_[k].backward(grad, mlp_.film + at, scratch_.view(), tile.rows, sums.blocks,
                          sums.film + at);
    }
    lift_.template backward<Product::assign>(x_.view(), grad, grad_x_.view(), tile.rows, sums.lift);
    copy_out(grad_x_, tile, mlp_.inputs, sums.x);
  }

 private:
  template <bool KeepSlopes>
  void find_hidden(const PointTile& tile) {
    if (tile.sample != sample_) project_.choose(mlp_.project, sample_ = tile.sample);
    x_.assign(mlp_.x + tile.first * mlp_.inputs, tile.rows, mlp_.inputs);
    lift_.apply(x_.view(), hidden_.view(), tile.rows);
    for (int k = 0; k < mlp_.depth; ++k) {
      blocks_[k].template forward<KeepSlopes>(hidden_.view(), mlp_.film + film_of(tile, k),
                                              scratch_.view(), tile.rows);
    }
  }

  int64_t film_of(const PointTile& tile, int block) const {
    return (tile.sample * mlp_.depth + block) * 2 * mlp_.channels;
  }

  static void copy_out(Matrix<T>& from, const PointTile& tile, int width, T* to) {
    for (int r = 0; r < tile.rows; ++r) std::copy_n(from[r], width, to + (tile.first + r) * width);
  }

  const ModulatedMlp<T>& mlp_;
  Linear<T> lift_, project_;
  std::vector<ResidualBlock<T>> blocks_;
  Matrix<T> x_, grad_x_, hidden_, grad_hidden_, scratch_, out_;
  int64_t sample_ = -1;
};

// Calls task(part, network, tile). Each part has a fixed run of tiles, so results repeat.
template <class T, class Task>
void for_each_tile(const ModulatedMlp<T>& mlp, int parts, Task task) {
  const int64_t in_sample = (mlp.points + tile_points - 1) / tile_points;
  const int64_t tiles = mlp.samples * in_sample;
  parallel(parts, [&](int64_t part) {
    TileNetwork<T> network(mlp);
    for (int64_t k = tiles * part / parts; k < tiles * (part + 1) / parts; ++k) {
      const int64_t sample = k / in_sample, start = k % in_sample * tile_points;
      const int rows = static_cast<int>(std::min<int64_t>(tile_points, mlp.points - start));
      task(part, network, PointTile{sample, sample * mlp.points + start, rows});
    }
  });
}

}  // namespace

template <class T>
void modulated_mlp(const ModulatedMlp<T>& mlp, int parts, T* out) {
  for_each_tile(mlp, parts, [&](int64_t, TileNetwork<T>& network, const PointTile& tile) {
    network.forward(tile, out);
  });
}

template <class T>
void modulated_mlp_backward(const ModulatedMlp<T>& mlp, const T* grad_out,
                            const std::vector<ModulatedGradients<T>>& parts) {
  for_each_tile(mlp, static_cast<int>(parts.size()),
                [&](int64_t part, TileNetwork<T>& network, const PointTile& tile) {
                  network.backward(tile, grad_out, parts[part]);
                });
}

template void modulated_mlp(const ModulatedMlp<float>&, int, float*);
template void modulated_mlp(const ModulatedMlp<double>&, int, double*);
template void modulated_mlp_backward(const ModulatedMlp<float>&, const float*,
                                     const std::vector<ModulatedGradients<float>>&);
template void modulated_mlp_backward(const ModulatedMlp<double>&, const double*,
                                     const std::vector<ModulatedGradients<double>>&);

}  // namespace pygno
