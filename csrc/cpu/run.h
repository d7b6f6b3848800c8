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
  PerEdge mantissa, exponent, term[max_terms];

  explicit Run(const Attention<T>& attention) : attention_(attention) {}

  // Takes the row's next edges, and says whether there were any. Those without weight, and those
  // that fill the last vector, get a zero mantissa and read the data of one that counts.
  bool advance(int64_t row, int64_t& edge, bool read_weightless) {
    const Graph graph = attention_.quadrature.graph;
    while (edge < graph.ptr[row + 1]) {
      size = static_cast<int>(std::min<int64_t>(run_edges, graph.ptr[row + 1] - edge));
      const int edges = padded<T>(size);
      std::copy_n(graph.index + edge, size, source);
      std::fill(source + size, source + edges, source[0]);
      edge += size;
      double squared[run_edges];
      measure(row, edges, squared);
      weigh(edges, squared);

      const double limit = attention_.quadrature.balls.radius * attention_.quadrature.balls.radius;
      const auto counts = [&](int e) {
        return read_weightless ? !(squared[e] > limit) : mantissa[e] != 0;
      };
      int first = 0;
      while (first < size && !counts(first)) ++first;
      if (first == size) continue;
      const int64_t stride = attention_.at_source(0, 1), stand_in = source[first];
      for (int e = 0; e < edges; ++e) {
        const int64_t own = source[e];
        start_[e] = (counts(e) ? own : stand_in) * stride;
      }
      return true;
    }
    return false;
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
  void measure(int64_t row, int edges, double* squared) {
    const Balls balls = attention_.quadrature.balls;
    const double scale = balls.inverse_length(), limit = balls.radius * balls.radius;
    for (int axis = 0; axis < balls.dim; ++axis) {
      PerEdge& scaled = term[attention_.terms ? axis : 0];
      for (int e = 0; e < edges; ++e) {
        const double offset = balls.offset(source[e], row, axis);
        squared[e] = axis ? squared[e] + offset * offset : offset * offset;
        scaled[e] = static_cast<T>(offset * scale);
      }
    }
    int near_edge = 0;
    PerEdge& scaled = term[attention_.terms ? balls.dim : 0];
    for (int e = 0; e < edges; ++e) {
      scaled[e] = static_cast<T>(squared[e] * scale * scale);
      near_edge += std::fabs(squared[e] - limit) < 1e-12 * limit;
    }
    // There the rounding of the sum decides, so it must be the one that all back ends use.
    for (int e = 0; near_edge && e < edges; ++e)
      squared[e] = balls.squared_distance(source[e], row);
    std::fill(squared + size, squared + edges, INFINITY);
  }

  void weigh(int edges, const double* squared) {
    double weight[run_edges];
    const Quadrature quadrature = attention_.quadrature;
    for (int e = 0; e < edges; ++e) {
      const double own = quadrature.quad_weight[source[e]];
      weight[e] = quadrature.balls.contains(squared[e]) ? own : 0;
    }
    if (quadrature.mollifier.kind != Mollifier::none) {
      for (int e = 0; e < size; ++e) weight[e] *= quadrature.profile(squared[e]).value;
    }
    for (int e = 0; e < edges; ++e) {
      const auto coefficient = Coefficient<T>::of(weight[e]);
      mantissa[e] = coefficient.mantissa;
      exponent[e] = coefficient.exponent;
    }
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
