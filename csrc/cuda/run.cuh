// Up to 32 edges of one query, for attention. Each lane of a warp holds one of them, and the whole
// warp must call every method.
#pragma once

#include "shares.cuh"
#include "softmax.h"

namespace pygno {

template <class T>
__device__ T warp_sum(T value) {
  return fold_lanes(value, 1, warp_lanes, Plus{});
}

// A few numbers of one thread. They are in shared memory because registers cannot be indexed.
template <class T>
struct Own {
  int first;

  __device__ T& operator[](int k) const {
    return reinterpret_cast<T*>(shared_memory())[(first + k) * block_threads + threadIdx.x];
  }
};

template <class T>
class Run {
 public:
  bool counts = false;  // whether this lane's edge exists and matters
  int64_t source = 0;
  Profile profile{};
  Coefficient<T> coefficient;
  const Own<T> term{0};

  // `lanes` adjacent lanes read the channels of one source.
  __device__ Run(const Attention<T>& attention, int lanes, int64_t row, Span edges,
                 bool keep_weightless)
      : attention_(attention),
        lanes_(lanes),
        size_(static_cast<int>(lesser<int64_t>(warp_lanes, edges.last - edges.first))) {
    const Quadrature& quadrature = attention.quadrature;
    const Balls& balls = quadrature.balls;
    double squared = 0;
    if (lane() < size_) {
      source = quadrature.graph.source(row, edges.first + lane());
      squared = balls.squared_distance(source, row);
      profile = quadrature.profile(squared);
      coefficient = Coefficient<T>::of(quadrature.quad_weight[source] * profile.value);
      counts = balls.contains(squared) && (keep_weightless || coefficient.mantissa != 0);
    }
    start_ = counts ? attention.at_source(0, source) : -1;
    const double scale = balls.inverse_length();
    for (int k = 0; k < attention.terms; ++k) {
      term[k] = 0;
      if (!counts) continue;
      term[k] =
          static_cast<T>((k < balls.dim ? balls.offset(source, row, k) : squared * scale) * scale);
    }
  }

  // vector . (the source's channels in `array`, terms). Here and below, `array` begins at source 0.
  // Explicit fma gives both passes the same bits.
  __device__ T dot(const T* vector, const T* array) const {
    if (!counts) return 0;
    const int channels = attention_.channels;
    T sum = 0;
    for (int c = 0; c < channels; ++c) sum = std::fma(vector[c], array[start_ + c], sum);
    for (int k = 0; k < attention_.terms; ++k) sum = std::fma(vector[channels + k], term[k], sum);
    return sum;
  }

  // The edge's coefficient times 2^(score - shift).
  __device__ T exponential(T score, T shift) const {
    if (!counts || coefficient.mantissa == 0) return 0;
    return coefficient.mantissa * std::exp2(shifted_score(score, coefficient.exponent, shift));
  }

  // Calls use(c, sum) once for each entry of the sum over the edges of
  // share * (channels in `array`, terms). An entry always falls to the same lane.
  template <class Use>
  __device__ void gather(T share, const T* array, Use use) const {
    for (int c = lane() % lanes_; c - lane() % lanes_ < attention_.channels; c += lanes_) {
      T sum = 0;
      for_each_edge(share, c, [&](T other, int64_t at) { sum += other * array[at]; });
      sum = fold_lanes(sum, lanes_, warp_lanes, Plus{});
      if (lane() < lanes_ && c < attention_.channels) use(c, sum);
    }
    for (int k = 0; k < attention_.terms; ++k) {
      const T sum = warp_sum(share * term[k]);
      if (lane() == 0) use(attention_.channels + k, sum);
    }
  }

  // Adds share * vector to each source's channels in `array`.
  __device__ void scatter(T share, const T* vector, T* array) const {
    for (int c = lane() % lanes_; c - lane() % lanes_ < attention_.channels; c += lanes_) {
      for_each_edge(share, c,
                    [&](T other, int64_t at) { atomicAdd(array + at, other * vector[c]); });
    }
  }

 private:
  // Calls visit(an edge's share, the place of channel c of its source) for this lane's edges.
  template <class Visit>
  __device__ void for_each_edge(T share, int c, Visit visit) const {
    for (int first = 0; first < size_; first += warp_lanes / lanes_) {
      const int e = first + lane() / lanes_;
      const T other = __shfl_sync(all_lanes, share, e);
      const int64_t start = __shfl_sync(all_lanes, start_, e);
      if (start >= 0 && c < attention_.channels) visit(other, start + c);
    }
  }

  const Attention<T>& attention_;
  int lanes_, size_;
  int64_t start_;
};

}  // namespace pygno
