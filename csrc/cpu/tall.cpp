// Products of matrices with many rows and few columns, a tile of rows at a time.
#include "matrix.h"
#include "threads.h"

namespace pygno {
namespace {

constexpr int64_t tile_rows = 48;

// Calls task(first row, rows) for the tiles of one of `parts` equal shares of the rows.
template <class Task>
void for_each_tile(int64_t rows, int64_t part, int parts, Task task) {
  const int64_t end = rows * (part + 1) / parts;
  for (int64_t first = rows * part / parts; first < end; first += tile_rows) {
    task(first, std::min(tile_rows, end - first));
  }
}

}  // namespace

template <class T>
void tall_product(Dense<T> x, Dense<T> map, bool add, Dense<T> out) {
  const int parts = threads_for(x.rows * map.rows * map.columns, 1 << 18);
  parallel(parts, [&](int64_t part) {
    Matrix<T> padded_map(x.columns + 1, map.columns), tile(tile_rows, map.columns);
    padded_map.assign(map.data, map.rows, map.columns);
    const T* bias = padded_map[x.columns];
    for_each_tile(x.rows, part, parts, [&](int64_t first, int64_t rows) {
      product<Product::assign>(View<T>{x[first], x.columns}, padded_map.view(), tile.view(), rows,
                               x.columns, map.columns);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = 0, left = map.columns; left > 0; c += lanes<T>, left -= lanes<T>) {
          T* to = out[first + r] + c;
          store(to, load(tile[r] + c) + load(bias + c) + (add ? load(to, left) : Vec<T>{}), left);
        }
      }
    });
  });
}

template <class T>
void tall_gradient(Dense<T> x, Dense<T> grad, Dense<T> sums) {
  const int parts = static_cast<int>(sums.rows);
  parallel(parts, [&](int64_t part) {
    Matrix<T> tile(tile_rows, grad.columns);
    const View<T> sum{sums[part], grad.columns};
    for_each_tile(x.rows, part, parts, [&](int64_t first, int64_t rows) {
      tile.assign(grad[first], rows, grad.columns);
      product<Product::add_transposed>(View<T>{x[first], x.columns}, tile.view(), sum, x.columns,
                                       rows, grad.columns);
      for (int64_t c = 0, left = grad.columns; left > 0; c += lanes<T>, left -= lanes<T>) {
        Vec<T> total{};
        for (int64_t r = 0; r < rows; ++r) total += load(tile[r] + c);
        add_to(sum[x.columns] + c, total, left);
      }
    });
  });
}

template void tall_product(Dense<float>, Dense<float>, bool, Dense<float>);
template void tall_product(Dense<double>, Dense<double>, bool, Dense<double>);
template void tall_gradient(Dense<float>, Dense<float>, Dense<float>);
template void tall_gradient(Dense<double>, Dense<double>, Dense<double>);

}  // namespace pygno
