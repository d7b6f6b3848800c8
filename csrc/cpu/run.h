// Up to 64 edges of one query, for attention. Whatever is known of each edge lies along the lanes.
#pragma once

#include "polynomials.h"
#include "softmax.h"

namespace pygno {

constexpr int run_edges = 64;

template <class T>
class Run {
 public:
  struct alignas(vector_bytes) PerEdge {
    T at[run_edges] = {};
    T& operator[](int e) { return at[e]; }
    const T& operator[](int e) const { return at[e]; }
    Vec<T> from(int e) const { return load(at + e); }
  };

  int size = 0;
  int64_t source[run_edges];
  Profile profile[run_edges];
  PerEdge mantissa, exponent, term[max_terms];

  explicit Run(const Attention<T>& attention) : attention_(attention) {}

  // Takes the row's next edges that are inside the ball, and says whether there were any. It calls
  // announce(source) for each, so that its data can be fetched while the geometry is worked out.
  template <class Announce>
  bool advance(int64_t row, int64_t& edge, bool keep_weightless, Announce announce) {
    const Quadrature& quadrature = attention_.quadrature;
    const Balls& balls = quadrature.balls;
    const double inverse_length = balls.inverse_length();
    for (size = 0; size < run_edges && edge < quadrature.graph.ptr[row + 1]; ++edge) {
      const int64_t i = quadrature.graph.source(row, edge);
      announce(i);
      const double squared = balls.squared_distance(i, row);
      if (!balls.contains(squared)) continue;
      profile[size] = quadrature.profile(squared);
      const auto coefficient = Coefficient<T>::of(quadrature.quad_weight[i] * profile[size].value);
      if (coefficient.mantissa == 0 && !keep_weightless) continue;
      source[size] = i;
      start_[size] = attention_.at_source(0, i, 0) * attention_.channels;
      mantissa[size] = coefficient.mantissa;
      exponent[size] = coefficient.exponent;
      if (attention_.terms > 0) {
        for (int axis = 0; axis < balls.dim; ++axis) {
          term[axis][size] = static_cast<T>(balls.offset(i, row, axis) * inverse_length);
        }
        term[balls.dim][size] = static_cast<T>(squared * inverse_length * inverse_length);
      }
      ++size;
    }
    // The last vector is filled with weightless copies of the first edge.
    for (int e = size; e < padded<T>(size); ++e) {
      start_[e] = start_[0];
      mantissa[e] = Coefficient<T>{}.mantissa;
      exponent[e] = Coefficient<T>{}.exponent;
      for (int k = 0; k < attention_.terms; ++k) term[k][e] = 0;
    }
    return size > 0;
  }

  // out[e] = factor * (vector . the source's row of `array`) + slope_factor * (slope . terms).
  // Here and below, `array` begins at the wanted head of source 0. Not inlined, so that the
  // backward pass gets the same bits as the forward pass.
  [[gnu::noinline]] void dots(const T* vector, const T* array, T factor, const T* slope,
                              T slope_factor, PerEdge& out) const {
    for (int e = 0; e < size; e += lanes<T>) {
      Vec<T> sum{};
      for_each_vector([&](int c, auto count) {
        const Vec<T> left = load(vector + c, count);
        sum += sum_each<T>([&](int k) { return left * load(array + start_[k] + c, count); }, e);
      });
      sum *= factor;
      for (int k = 0; k < attention_.terms; ++k) sum += slope_factor * slope[k] * term[k].from(e);
      store(&out[e], sum);
    }
  }

  // The shift that brings the largest of the edges' weighted exponentials near to one.
  T shift(const PerEdge& score) const {
    Vec<T> largest = splat(-T(INFINITY));
    for (int e = 0; e < size; e += lanes<T>) {
      const Vec<T> power = score.from(e) + exponent.from(e);
      largest = power > largest ? power : largest;
    }
    T result = largest[0];
    for (int lane = 1; lane < lanes<T>; ++lane) result = std::max(result, largest[lane]);
    return shift_for(result);
  }

  // out[e] = factor * coefficient * 2^(score - shift). Returns their sum.
  T exponentials(const PerEdge& score, T shift, T factor, PerEdge& out) const {
    // What is left out lies far below rounding, and would make slow subnormal products.
    const Vec<T> least = splat<T>(-2 * std::numeric_limits<T>::digits);
    Vec<T> total{};
    for (int first = 0; first < size; first += interleaved * lanes<T>) {
      Rows<T> power;
      for (int r = 0, e = first; r < interleaved; ++r, e += lanes<T>) {
        power[r] = shifted_score(score.from(e), exponent.from(e), shift);
        power[r] = power[r] < least ? least : power[r];
      }
      const Rows<T> exponential = power_of_two<T>(power);
      for (int r = 0, e = first; r < interleaved && e < size; ++r, e += lanes<T>) {
        const Vec<T> value = factor * mantissa.from(e) * exponential[r];
        store(&out[e], power[r] == least ? Vec<T>{} : value);
        total += out.from(e);
      }
    }
    return sum_lanes<T>(total);
  }

  // to = kept * to + added * the sum over the edges of share[e] * the source's row of `array`.
  void gather(const PerEdge& share, const T* array, T kept, T added, T* to) const {
    for_each_vector([&](int c, auto count) {
      constexpr int chains = std::min(4, lanes<T>);
      Vec<T> sum[chains] = {};
      for (int e = 0; e < size; e += chains) {
        for (int k = 0; k < chains; ++k) {
          sum[k] += share[e + k] * load(array + start_[e + k] + c, count);
        }
      }
      for (int k = 1; k < chains; ++k) sum[0] += sum[k];
      store(to + c, kept * load(to + c, count) + added * sum[0], count);
    });
  }

  // Likewise for the position terms.
  void gather_terms(const PerEdge& share, T kept, T added, T* to) const {
    for (int k = 0; k < attention_.terms; ++k) {
      to[k] = kept * to[k] + added * dot(share.at, term[k].at, padded<T>(size));
    }
  }

  // Adds factor * share[e] * vector to each source's row of `array`.
  void scatter(const PerEdge& share, T factor, const T* vector, T* array) const {
    for_each_vector([&](int c, auto count) {
      const Vec<T> scaled = factor * load(vector + c, count);
      for (int e = 0; e < size; ++e) add_to(array + start_[e] + c, share[e] * scaled, count);
    });
  }

 private:
  // Calls task(first channel, count). For a whole vector the count is known at compile time.
  template <class Task>
  [[gnu::always_inline]] void for_each_vector(Task task) const {
    const int channels = attention_.channels;
    int c = 0;
    for (; c + lanes<T> <= channels; c += lanes<T>)
      task(c, std::integral_constant<int, lanes<T>>());
    if (c < channels) task(c, (channels - c) % lanes<T>);
  }

  const Attention<T>& attention_;
  int64_t start_[run_edges];
};

}  // namespace pygno
