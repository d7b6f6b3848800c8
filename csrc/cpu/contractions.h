// The ways in which the MLP's output meets the features; see Contraction in kernels.h.
//
// `forward` adds a tile's share to the output. `backward` sets the kernel's delta, adds to the
// gradient of the features if there is one, and gives the derivative of the loss with respect to
// each edge's coefficient if `sensitivity` is not null. They work on one stream, at which `out`
// and `grad_out` begin.
#pragma once

#include "matrix.h"
#include "spans.h"
#include "tile.h"

namespace pygno {

// The numbers that a contraction sums for one query, stream and function.
template <class T>
int64_t sums_size(const Integral<T>& integral) {
  const bool outer = integral.contraction == Contraction::outer;
  return integral.channels * (outer ? integral.mlp.width[integral.mlp.layers] + 1 : 1);
}

// How far apart they lie. Those that are mixed are the rows of a Matrix.
template <class T>
int64_t sums_pitch(const Integral<T>& integral) {
  return integral.mixing ? padded<T>(sums_size(integral)) : sums_size(integral);
}

template <class T, bool Scalar>
class ChannelwiseContraction {
 public:
  ChannelwiseContraction(const Integral<T>& integral, int streams)
      : features_(integral.features),
        channels_(integral.channels),
        width_(integral.functions * integral.channels),
        stride_(streams * width_) {}

  void forward(const Tile<T>& tile, View<T> kernel, T* out) const {
    const int64_t width = width_;
    tile.for_each_run([&](int first, int last) {
      T* row = out + tile.place[first] * stride_;
      for (int64_t start = 0; start < width; start += channels_) {
        for_each_span<T>(channels_, [&](auto span) {
          Vec<T> sum[span.vectors] = {};
          for (int e = first; e < last; ++e) {
            const T* f = features_ + tile.source[e] * width + start;
            for (int v = 0; v < span.vectors; ++v) {
              sum[v] += tile.coefficient[e] * entries(kernel[e], span, v) * span.load(f, v);
            }
          }
          for (int v = 0; v < span.vectors; ++v) span.add(row + start, v, sum[v]);
        });
      }
    });
  }

  void backward(const Tile<T>& tile, View<T> kernel, View<T> delta, const T* grad_out,
                T* grad_features, T* sensitivity, T*) const {
    const int64_t width = width_, channels = channels_;
    T total[tile_edges] = {};  // the derivative in c, or for a scalar in c * k
    for_each_span<T>(channels, [&](auto span) {
      for (int e = 0; e < tile.size; ++e) {
        const T* grad = grad_out + tile.place[e] * stride_;
        const T *f = features_ + tile.source[e] * width, c = tile.coefficient[e];
        Vec<T> weighted[span.vectors], overlap[span.vectors] = {}, sum{};
        for (int v = 0; v < span.vectors; ++v) weighted[v] = c * entries(kernel[e], span, v);
        for (int64_t start = 0; start < width; start += channels) {
          for (int v = 0; v < span.vectors; ++v) {
            const Vec<T> g = span.load(grad + start, v);
            overlap[v] += g * span.load(f + start, v);
            if (grad_features)
              span.add(grad_features + (f - features_) + start, v, weighted[v] * g);
          }
        }
        for (int v = 0; v < span.vectors; ++v) {
          if (!Scalar) span.padded().store(delta[e], v, c * overlap[v]);
          if (Scalar || sensitivity)
            sum += (Scalar ? splat<T>(1) : entries(kernel[e], span, v)) * overlap[v];
        }
        if (Scalar || sensitivity) total[e] += sum_lanes<T>(sum);
      }
    });
    for (int e = 0; (Scalar || sensitivity) && e < tile.size; ++e) {
      if (Scalar) delta[e][0] = tile.coefficient[e] * total[e];
      if (sensitivity) sensitivity[e] = (Scalar ? kernel[e][0] : 1) * total[e];
    }
  }

 private:
  static Vec<T> entries(const T* kernel, auto span, int v) {
    return Scalar ? splat(kernel[0]) : span.padded().load(kernel, v);
  }

  const T* features_;
  int64_t channels_, width_, stride_;
};

// With H the hidden values and F the weighted features of one row's edges, the row is H' F.
template <class T>
class OuterContraction {
 public:
  OuterContraction(const Integral<T>& integral, int streams)
      : features_(integral.features),
        functions_(integral.functions),
        channels_(integral.channels),
        width_(functions_ * channels_),
        hidden_(integral.mlp.width[integral.mlp.layers]),
        stride_(streams * functions_),
        pitch_(sums_pitch(integral)),
        weighted_(tile_edges, width_ + lanes<T>),
        pulled_(tile_edges, channels_),
        grad_(hidden_ + 1, channels_),
        grad_transposed_(width_, hidden_) {}

  void forward(const Tile<T>& tile, View<T> kernel, T* out) {
    for (int e = 0; e < tile.size; ++e) {
      const T* f = features_ + tile.source[e] * width_;
      for (int64_t c = 0; c < width_; c += lanes<T>) {
        store(weighted_[e] + c, tile.coefficient[e] * load(f + c, width_ - c));
      }
    }
    tile.for_each_run([&](int first, int last) {
      for (int64_t b = 0; b < functions_; ++b) {
        const View<T> function = weighted_.view().at(first, b * channels_);
        product<Product::add_transposed>(kernel.at(first), function,
                                         {out + block(tile.place[first], b), channels_},
                                         hidden_ + 1, last - first, channels_);
      }
    });
  }

  void backward(const Tile<T>& tile, View<T> kernel, View<T> delta, const T* grad_out,
                T* grad_features, T* sensitivity, T* out) {
    forward(tile, kernel, out);
    if (sensitivity) std::fill_n(sensitivity, tile.size, T{0});
    tile.for_each_run([&](int first, int last) {
      for (int64_t b = 0; b < functions_; ++b) {
        const T* grad = grad_out + block(tile.place[first], b);
        transpose(grad, hidden_, channels_, grad_transposed_.view().at(b * channels_));
        if (!grad_features && !sensitivity) continue;
        View<T> padded_grad{const_cast<T*>(grad), channels_};
        if (channels_ % lanes<T>) {
          grad_.assign(grad, hidden_ + 1, channels_);
          padded_grad = grad_.view();
        }
        product<Product::assign>(kernel.at(first), padded_grad, pulled_.view().at(first),
                                 last - first, hidden_ + 1, channels_);
        for (int e = first; e < last; ++e) {
          const int64_t source = tile.source[e] * width_ + b * channels_;
          if (sensitivity) sensitivity[e] += dot(pulled_[e], features_ + source, channels_);
          if (grad_features) {
            add_scaled(grad_features + source, tile.coefficient[e], pulled_[e], channels_);
          }
        }
      }
      product<Product::scale>(weighted_.view().at(first), grad_transposed_.view(), delta.at(first),
                              last - first, width_, hidden_);
    });
  }

 private:
  // Where the [hidden + 1, channels] matrix of a query and function starts.
  int64_t block(int64_t place, int64_t function) const {
    return (place * stride_ + function) * pitch_;
  }

  const T* features_;
  int64_t functions_, channels_, width_, hidden_, stride_, pitch_;
  Matrix<T> weighted_, pulled_, grad_, grad_transposed_;
};

}  // namespace pygno
