// Distances. They are float64 whatever the dtype of the features, so that every back end agrees on
// which sources lie in a ball.
#pragma once

#include <cmath>
#include <cstdint>

// Marks a function that the CPU and the GPU share.
#ifdef __CUDACC__
#define PYGNO_SHARED __host__ __device__
#else
#define PYGNO_SHARED
#endif

namespace pygno {

// A product rounded on its own. Fusing it into a sum would move points across a ball's edge.
PYGNO_SHARED inline double unfused_product(double a, double b) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(a, b);
#else
  volatile double product = a * b;
  return product;
#endif
}

// The closed balls around the queries.
struct Balls {
  const double* source_pos;  // [sources, dim]
  const double* query_pos;   // [queries, dim]
  const double* period;      // [dim], zero on open axes; null if all are open
  int dim;
  double radius;  // infinite for a global integral

  // One coordinate of the nearest image of x_source - y_query.
  PYGNO_SHARED double offset(int64_t source, int64_t query, int axis) const {
    const double direct = source_pos[source * dim + axis] - query_pos[query * dim + axis];
    if (!period || period[axis] == 0) return direct;
    return direct - unfused_product(period[axis], std::rint(direct / period[axis]));
  }

  PYGNO_SHARED double squared_distance(int64_t source, int64_t query) const {
    double sum = 0;
    for (int axis = 0; axis < dim; ++axis) {
      const double step = offset(source, query, axis);
      sum += unfused_product(step, step);
    }
    return sum;
  }

  // NaN counts as inside, so that it shows in the result.
  PYGNO_SHARED bool contains(double squared_distance) const {
    return !(squared_distance > radius * radius);
  }

  // The factor that makes offsets of order one.
  PYGNO_SHARED double inverse_length() const { return std::isinf(radius) ? 1 : 1 / radius; }
};

}  // namespace pygno
