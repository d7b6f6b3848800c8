// Affine maps of many narrow rows, a tile of scattered rows at a time.
#pragma once

#include "matrix.h"

namespace pygno {

constexpr int tile_rows = 48;

// Some rows of a dense array, side by side. Each ends in a one, which multiplies a bias.
template <class T>
class RowTile : public Matrix<T> {
 public:
  explicit RowTile(int width, int rows = tile_rows) : Matrix<T>(rows, width + 1), width_(width) {}

  // Here and below, row r of the tile is row(r) of the array.
  template <class Row>
  void gather(const T* array, int rows, Row row) {
    for (int r = 0; r < rows; ++r) {
      const T* from = array + row(r) * width_;
      for (int c = 0; c < width_; c += lanes<T>) store((*this)[r] + c, load(from + c, width_ - c));
      (*this)[r][width_] = 1;
    }
  }

  template <class Row>
  void add_into(T* array, int rows, Row row) {
    for (int r = 0; r < rows; ++r) add_scaled(array + row(r) * width_, T{1}, (*this)[r], width_);
  }

 private:
  int width_;
};

// A dense matrix of `inputs` rows, and one more if it has a bias.
template <class T>
class Affine {
 public:
  Affine(const T* matrix, int inputs, int outputs, bool has_bias)
      : inputs_(inputs),
        outputs_(outputs),
        depth_(inputs + has_bias),
        matrix_(depth_, outputs),
        transposed_(outputs, inputs) {
    matrix_.assign(matrix, depth_, outputs);
    transpose(matrix, inputs, outputs, transposed_.view());
  }

  int64_t size() const { return int64_t{depth_} * outputs_; }

  void apply(View<T> x, int rows, View<T> out) const {
    if (depth_ > inputs_)
      return product<Product::affine>(x, matrix_.view(), out, rows, inputs_, outputs_);
    product<Product::assign>(x, matrix_.view(), out, rows, inputs_, outputs_);
  }

  void pull_back(View<T> grad_out, int rows, View<T> grad_x) const {
    product<Product::assign>(grad_out, transposed_.view(), grad_x, rows, outputs_, inputs_);
  }

  void add_gradient(View<T> x, View<T> grad_out, int rows, T* grad_matrix) const {
    product<Product::add_transposed>(x, grad_out, {grad_matrix, outputs_}, depth_, rows, outputs_);
  }

  void backward(View<T> x, View<T> grad_out, int rows, View<T> grad_x, T* grad_matrix) const {
    pull_back(grad_out, rows, grad_x);
    add_gradient(x, grad_out, rows, grad_matrix);
  }

 private:
  int inputs_, outputs_, depth_;
  mutable Matrix<T> matrix_, transposed_;  // Views are never const, but these are only read.
};

}  // namespace pygno
