// Products of matrices in shared memory. Each thread keeps up to 4 x 4 sums in registers.
#pragma once

#include "launch.cuh"

namespace pygno {

template <class T>
struct alignas(4 * sizeof(T)) Quad {
  T value[4];
};

__host__ __device__ constexpr int padded(int size) { return ceil_div(size, 4) * 4; }

// An odd number of quads, so that quads in consecutive rows lie in different banks.
__host__ __device__ constexpr int stride_for(int columns) { return (ceil_div(columns, 4) | 1) * 4; }

// Its rows are whole quads, with zeros after the last column.
template <class T>
struct View {
  T* data;
  int stride;

  __device__ T* operator[](int row) const { return data + row * stride; }
  __device__ View from_row(int row) const { return {(*this)[row], stride}; }
  __device__ Quad<T> quad(int row, int column) const {
    return *reinterpret_cast<const Quad<T>*>((*this)[row] + column);
  }
};

// Calls task(row, column) for each entry, with adjacent threads on adjacent columns.
template <class Task>
__device__ void for_each_entry(int rows, int columns, Task task) {
  for (int k = threadIdx.x; k < rows * columns; k += block_threads) task(k / columns, k % columns);
}

enum class Product { ab, ab_transposed, a_transposed_b };

// A thread reads quads. Where they run along the inner dimension, its `Height` rows or four columns
// are spread out, so that adjacent threads read consecutive rows; elsewhere they are one quad.
template <Product Kind, int Height, class T, class Finish>
__device__ void product_in_groups(View<T> a, View<T> b, int rows, int depth, int columns,
                                  Finish finish) {
  constexpr bool spread_rows = Kind != Product::a_transposed_b;
  constexpr bool spread_columns = Kind == Product::ab_transposed;
  const int row_groups = ceil_div(rows, Height), column_groups = ceil_div(columns, 4);
  for_each_entry(row_groups, column_groups, [&](int row_group, int column_group) {
    const auto row = [&](int i) {
      return spread_rows ? row_group + i * row_groups : 4 * row_group + i;
    };
    const auto column = [&](int j) {
      return spread_columns ? column_group + j * column_groups : 4 * column_group + j;
    };
    constexpr int step = spread_rows ? 4 : 1;
    T sum[Height][4] = {};
    for (int k = 0; k < depth; k += step) {
      Quad<T> left[step], right[step];
      PYGNO_UNROLL
      for (int q = 0; q < step; ++q) {
        if (q < Height)
          left[q] = spread_rows ? a.quad(lesser(row(q), rows - 1), k) : a.quad(k, row(0));
        right[q] =
            spread_columns ? b.quad(lesser(column(q), columns - 1), k) : b.quad(k + q, column(0));
      }
      PYGNO_UNROLL
      for (int term = 0; term < step * Height * 4; ++term) {
        const int q = term / (Height * 4), i = term / 4 % Height, j = term % 4;
        sum[i][j] += (spread_rows ? left[i % step].value[q] : left[0].value[i]) *
                     (spread_columns ? right[j % step].value[q] : right[q].value[j]);
      }
    }
    PYGNO_UNROLL
    for (int entry = 0; entry < Height * 4; ++entry) {
      const int i = entry / 4, j = entry % 4;
      if (row(i) < rows && column(j) < columns) finish(row(i), column(j), sum[i][j]);
    }
  });
}

// Calls finish(row, column, sum) for each entry of a [rows, columns] product. Where groups of four
// rows would leave half of the threads idle, as in a small tile, each takes two.
template <Product Kind, class T, class Finish>
__device__ void product(View<T> a, View<T> b, int rows, int depth, int columns, Finish finish) {
  if constexpr (Kind != Product::a_transposed_b) {
    if (ceil_div(rows, 2) * ceil_div(columns, 4) <= block_threads) {
      return product_in_groups<Kind, 2>(a, b, rows, depth, columns, finish);
    }
  }
  product_in_groups<Kind, 4>(a, b, rows, depth, columns, finish);
}

}  // namespace pygno
