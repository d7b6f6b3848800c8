// Up to 64 edges of one query, for attention. Whatever is known of each edge lies along the lanes.
#pragma once

#include "ball.h"
#include "layout.h"
#include "polynomials.h"
#include "recent.h"
#include "shuffles.h"
#include "softmax.h"
#include "spans.h"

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
  const int64_t* source = nullptr;
  PerEdge mantissa, exponent, term[max_terms];

  Run(const AttentionLayer<T>& layer, const Layout& layout)
      : layout_(layout), channels_(layer.channels), terms_(layer.terms), stride_(layer.stride) {}

  // Takes the next edges off the turn, and says whether there were any. Those without weight, and
  // those that fill the last vector, get a zero mantissa and read the data of one that counts.
  bool advance(Turn& turn, bool read_weightless) {
    while (turn.first < turn.last) {
      size = static_cast<int>(std::min<int64_t>(run_edges, turn.last - turn.first));
      const int edges = padded<T>(size);
      source = layout_.quadrature.graph.index + turn.first;
      for (int e = 0, last = size - 1; e < edges; ++e)
        slot_[e] = layout_.slot_of(source[std::min(e, last)]);
      turn.first += size;
      double squared[run_edges];
      with_dim(layout_.quadrature.balls, [&](auto dim) { measure<dim>(turn.row, edges, squared); });
      weigh(edges, squared);

      const double limit = layout_.quadrature.balls.radius * layout_.quadrature.balls.radius;
      const auto counts = [&](int e) {
        return read_weightless ? !(squared[e] > limit) : mantissa[e] != 0;
      };
      int first = 0;
      while (first < size && !counts(first)) ++first;
      if (first == size) continue;
      const int64_t stride = stride_, stand_in = slot_[first];
      for (int e = 0; e < edges; ++e) {
        const int64_t own = slot_[e];
        start_[e] = (counts(e) ? own : stand_in) * stride;
      }
      return true;
    }
    return false;
  }

  // Asks for what a coming turn will read of its sources, in `keys` and the optional `grads`.
  [[gnu::always_inline]] void fetch(const Turn& turn, const T* keys, const T* grads) {
    const Quadrature& quadrature = layout_.quadrature;
    const int64_t* sources = quadrature.graph.index + turn.first;
    for (const int64_t i : recent_.unseen(sources, turn.last - turn.first)) {
      const int64_t slot = layout_.slot_of(i);
      prefetch(quadrature.balls.source_pos + slot * quadrature.balls.dim, 1);
      prefetch(keys + slot * stride_, stride_);
      if (grads) prefetch(grads + slot * stride_, stride_);
    }
  }

  // out[e] = vector . (the source's channels in `array`, terms). Here and below, `array` begins at
  // slot 0. Not inlined, so that the backward pass gets the same bits as the forward pass.
  [[gnu::noinline]] void dots(const T* vector, const T* array, PerEdge& out) const {
    const T* slope = vector + channels_;
    const int size = this->size, terms = terms_;
    for_each_span<T>(run_edges, [&](auto span) {
      if (span.first >= size) return;
      Vec<T> sum[span.vectors] = {};
      for (int k = 0; k < terms; ++k) {
        for (int v = 0; v < span.vectors; ++v) sum[v] += slope[k] * span.load(term[k].at, v);
      }
      for (int v = 0; v < span.vectors; ++v) span.store(out.at, v, sum[v]);
    });
    for_each_span<T>(channels_, [&](auto span) {
      Vec<T> left[span.vectors];
      for (int v = 0; v < span.vectors; ++v) left[v] = span.load(vector, v);
      const auto products = [&](int e) {
        Vec<T> sum = left[0] * span.load(array + start_[e], 0);
        for (int v = 1; v < span.vectors; ++v) sum += left[v] * span.load(array + start_[e], v);
        return sum;
      };
      for (int e = 0; e < size; e += lanes<T>)
        store(&out[e], out.from(e) + sum_each<T>(products, e));
    });
  }

  // The shift that brings the largest of the edges' weighted exponentials near to one.
  T shift(const PerEdge& score) const {
    Vec<T> largest = splat(-T(INFINITY));
    for (int e = 0; e < size; e += lanes<T>) {
      largest = larger(score.from(e) + exponent.from(e), largest);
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
        power[r] = larger(least, power[r]);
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
    for_each_span<T>(channels_, [&](auto span) {
      constexpr int chains = std::min(8 / span.vectors, lanes<T>);
      Vec<T> sum[chains][span.vectors] = {};
      for (int e = 0; e < size; e += chains) {
        for (int k = 0; k < chains; ++k) {
          const T* row = array + start_[e + k];
          for (int v = 0; v < span.vectors; ++v) sum[k][v] += share[e + k] * span.load(row, v);
        }
      }
      for (int v = 0; v < span.vectors; ++v) {
        for (int k = 1; k < chains; ++k) sum[0][v] += sum[k][v];
        span.store(to, v, kept * span.load(to, v) + added * sum[0][v]);
      }
    });
    to += channels_;
    for (int k = 0; k < terms_; ++k) {
      to[k] = kept * to[k] + added * dot(share.at, term[k].at, padded<T>(size));
    }
  }

  // Adds share[e] * vector to each source's channels in `array`.
  void scatter(const PerEdge& share, const T* vector, T* array) const {
    for_each_span<T>(channels_, [&](auto span) {
      Vec<T> added[span.vectors];
      for (int v = 0; v < span.vectors; ++v) added[v] = span.load(vector, v);
      for (int e = 0; e < size; ++e) {
        T *row = array + start_[e], factor = share[e];
        for (int v = 0; v < span.vectors; ++v) span.add(row, v, factor * added[v]);
      }
    });
  }

 private:
  // The position terms and the squared distances.
  template <int Dim>
  void measure(int64_t row, int edges, double* squared) {
    const Balls balls = layout_.quadrature.balls;
    const int dim = Dim ? Dim : balls.dim, step = terms_ > 0;
    const double scale = balls.inverse_length(), limit = balls.radius * balls.radius;
    const auto put = [&](int k, int e, Vec<double> value) {
      for (int lane = 0; lane < lanes<double>; ++lane)
        term[k * step][e + lane] = static_cast<T>(value[lane]);
    };
    Vec<double> largest{};
    for (int e = 0; e < edges; e += lanes<double>) {
      Vec<double> sum{};
      for (int axis = 0; axis < dim; ++axis) {
        const Vec<double> offset = each_lane<double>([&](int k) {
                                     return Dim ? balls.source_pos[slot_[e + k] * Dim + axis]
                                                : balls.offset(slot_[e + k], row, axis);
                                   }) -
                                   (Dim ? balls.query_pos[row * Dim + axis] : 0);
        sum += offset * offset;
        put(axis, e, offset * scale);
      }
      put(dim, e, sum * scale * scale);
      store(squared + e, sum);
      largest = larger(sum, largest);
    }
    bool near_edge = false;
    for (int lane = 0; lane < lanes<double>; ++lane)
      near_edge |= largest[lane] > surely_inside * limit;
    // There the rounding of the sum decides, so it must be the one that all back ends use.
    for (int e = 0; near_edge && e < size; ++e) {
      if (squared[e] > surely_inside * limit) squared[e] = balls.squared_distance(slot_[e], row);
    }
    std::fill(squared + size, squared + edges, INFINITY);
  }

  void weigh(int edges, const double* squared) {
    double weight[run_edges];
    const Quadrature quadrature = layout_.quadrature;
    for (int e = 0; e < edges; ++e) {
      const double own = quadrature.quad_weight[slot_[e]];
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

  const Layout& layout_;
  const int channels_, terms_;
  const int64_t stride_;
  int64_t slot_[run_edges], start_[run_edges];
  Recent recent_;
};

}  // namespace pygno
