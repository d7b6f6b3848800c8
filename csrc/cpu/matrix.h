// Register-blocked products of matrices that fit in the cache.
#pragma once

#include <algorithm>
#include <vector>

#include "shuffles.h"

namespace pygno {

template <class T>
struct View {
  T* data;
  int64_t stride;

  T* operator[](int64_t row) const { return data + row * stride; }
  View at(int64_t row, int64_t column = 0) const { return {(*this)[row] + column, stride}; }
};

// A zeroed matrix whose rows are whole, aligned vectors.
template <class T>
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns)
      : stride_(padded<T>(columns)), storage_(rows * stride_ / lanes<T>) {}

  View<T> view() { return {reinterpret_cast<T*>(storage_.data()), stride_}; }
  T* operator[](int64_t row) { return view()[row]; }

  // Fills the top left corner from a dense [rows, columns] array.
  void assign(const T* from, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; c += lanes<T>) {
        store((*this)[r] + c, load(from + r * columns + c, columns - c));
      }
    }
  }

 private:
  struct alignas(vector_bytes) Lanes {
    T value[lanes<T>];
  };

  int64_t stride_;
  std::vector<Lanes> storage_;
};

// Writes the transpose of a dense [rows, columns] array.
template <class T>
void transpose(const T* from, int64_t rows, int64_t columns, View<T> to) {
  const int64_t tall = rows / lanes<T> * lanes<T>, wide = columns / lanes<T> * lanes<T>;
  for (int64_t r = 0; r < tall; r += lanes<T>) {
    for (int64_t c = 0; c < wide; c += lanes<T>) {
      Vec<T> square[lanes<T>];
      for (int k = 0; k < lanes<T>; ++k) square[k] = load(from + (r + k) * columns + c);
      transpose_square<T>(square);
      for (int k = 0; k < lanes<T>; ++k) store(to[c + k] + r, square[k]);
    }
  }
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = c < wide ? tall : 0; r < rows; ++r) to[c][r] = from[r * columns + c];
  }
}

enum class Product {
  assign,          // C = A B
  affine,          // C = A B + the row of B after its last
  scale,           // C *= A B, element by element
  add_transposed,  // C += A' B
};

// Rows x Vectors sums stay in registers through the whole inner product.
template <Product Kind, int Rows, int Vectors, class T>
void product_block(View<T> a, View<T> b, View<T> c, int64_t depth, int64_t columns) {
  Vec<T> sum[Rows][Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    const Vec<T> first = Kind == Product::affine ? load(b[depth] + v * lanes<T>) : Vec<T>{};
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) sum[r][v] = first;
  }
  for (int64_t k = 0; k < depth; ++k) {
    Vec<T> right[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) right[v] = load(b[k] + v * lanes<T>);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const T left = Kind == Product::add_transposed ? a[k][r] : a[r][k];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sum[r][v] += left * right[v];
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      T* to = c[r] + v * lanes<T>;
      if (Kind == Product::assign || Kind == Product::affine) store(to, sum[r][v]);
      if (Kind == Product::scale) store(to, load(to) * sum[r][v]);
      if (Kind == Product::add_transposed) {
        add_to(to, sum[r][v], v + 1 < Vectors ? lanes<T> : columns - v * lanes<T>);
      }
    }
  }
}

// One panel of columns, top to bottom.
template <Product Kind, int Rows, int Vectors, class T>
void product_panel(View<T> a, View<T> b, View<T> c, int64_t rows, int64_t depth, int64_t columns) {
  for (; rows >= Rows; rows -= Rows) {
    product_block<Kind, Rows, Vectors>(a, b, c, depth, columns);
    a.data += Kind == Product::add_transposed ? Rows : Rows * a.stride;
    c = c.at(Rows);
  }
  if constexpr (Rows > 1) {
    if (rows > 0) product_panel<Kind, Rows - 1, Vectors>(a, b, c, rows, depth, columns);
  }
}

// C is [rows, columns] and B is [depth, columns]. B's rows must be padded to whole vectors, and
// so must C's, except when adding.
template <Product Kind, class T, int Vectors = vector_registers / 8>
void product(View<T> a, View<T> b, View<T> c, int64_t rows, int64_t depth, int64_t columns) {
  constexpr int block_rows = std::min(8, vector_registers * 3 / 4 / Vectors);
  for (; columns > (Vectors - 1) * lanes<T>; columns -= Vectors * lanes<T>) {
    product_panel<Kind, block_rows, Vectors>(a, b, c, rows, depth, columns);
    b.data += Vectors * lanes<T>;
    c.data += Vectors * lanes<T>;
  }
  if constexpr (Vectors > 1) product<Kind, T, Vectors - 1>(a, b, c, rows, depth, columns);
}

}  // namespace pygno
