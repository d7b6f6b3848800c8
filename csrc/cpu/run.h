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

  // Takes the row's next edges, leaves out those that do not count, and says whether there were
  // any. It calls announce(source) for each, so that its data can be on the way.
  template <class Announce>
  bool advance(int64_t row, int64_t& edge, bool keep_weightless, Announce announce) {
    const Graph graph = attention_.quadrature.graph;
    for (size = 0; size == 0 && edge < graph.ptr[row + 1];) {
      size = static_cast<int>(std::min<int64_t>(run_edges, graph.ptr[row + 1] - edge));
      for (int e = 0; e < size; ++e) source[e] = graph.source(row, edge + e);
      edge += size;
      double squared[run_edges] = {};
      measure(row, squared);
      weigh(row, squared, keep_weightless, announce);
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

  // out[e] = vector . (the source's channels in `array`, terms). Here and below, `array` begins at
  // source 0. Not inlined, so that the backward pass gets the same bits as the forward pass.
  [[gnu::noinline]] void dots(const T* vector, const T* array, PerEdge& out) const {
    const T* slope = vector + attention_.channels;
    for (int e = 0; e < size; e += lanes<T>) {
      Vec<T> sum{};
      for_each_vector([&](int c, auto count) {
        const Vec<T> left = load(vector + c, count);
        sum += sum_each<T>([&](int k) { return left * load(array + start_[k] + c, count); }, e);
      });
      for (int k = 0; k < attention_.terms; ++k) sum += slope[k] * term[k].from(e);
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

  // to = kept * to + added * the sum over the edges of share[e] * (channels in `array`, terms).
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
    to += attention_.channels;
    for (int k = 0; k < attention_.terms; ++k) {
      to[k] = kept * to[k] + added * dot(share.at, term[k].at, padded<T>(size));
    }
  }

  // Adds share[e] * vector to each source's channels in `array`.
  void scatter(const PerEdge& share, const T* vector, T* array) const {
    for_each_vector([&](int c, auto count) {
      const Vec<T> added = load(vector + c, count);
      for (int e = 0; e < size; ++e) add_to(array + start_[e] + c, share[e] * added, count);
    });
  }

 private:
  // The position terms and the squared distances, an axis at a time so that they vectorise.
  void measure(int64_t row, double* squared) {
    const Balls balls = attention_.quadrature.balls;
    const double scale = balls.inverse_length();
    const int edges = size;
    for (int axis = 0; axis < balls.dim; ++axis) {
      PerEdge& scaled = term[attention_.terms ? axis : 0];
      for (int e = 0; e < edges; ++e) {
        const double offset = balls.offset(source[e], row, axis);
        squared[e] += offset * offset;
        scaled[e] = static_cast<T>(offset * scale);
      }
    }
    for (int e = 0; attention_.terms && e < edges; ++e) {
      term[balls.dim][e] = static_cast<T>(squared[e] * scale * scale);
    }
  }

  template <class Announce>
  void weigh(int64_t row, const double* squared, bool keep_weightless, Announce announce) {
    const Quadrature quadrature = attention_.quadrature;
    const double near_edge = quadrature.balls.radius * quadrature.balls.radius * (1 - 1e-12);
    const double scale = quadrature.balls.inverse_length();
    const int64_t stride = attention_.at_source(0, 1);
    int kept = 0;
    for (int e = 0, edges = size; e < edges; ++e) {
      const int64_t i = source[e];
      // There the rounding of the sum decides, so it must be the one that all back ends use.
      double distance = squared[e];
      if (distance > near_edge) [[unlikely]] {
        distance = quadrature.balls.squared_distance(i, row);
        if (!quadrature.balls.contains(distance)) continue;
      }
      profile[kept] = mollify(quadrature.mollifier, distance * scale * scale);
      const auto coefficient = Coefficient<T>::of(quadrature.quad_weight[i] * profile[kept].value);
      if (coefficient.mantissa == 0 && !keep_weightless) continue;
      announce(i);
      source[kept] = i;
      start_[kept] = i * stride;
      mantissa[kept] = coefficient.mantissa;
      exponent[kept] = coefficient.exponent;
      for (int k = 0; kept < e && k < attention_.terms; ++k) term[k][kept] = term[k][e];
      ++kept;
    }
    size = kept;
  }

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
