// The arithmetic of attention on one run of edges, for a bundle of heads at once.
//
// In every array the heads alternate: number k of head h is at k * Heads + h. So lane l of any
// vector belongs to head l % Heads, and the heads share each address, broadcast and shuffle.
#pragma once

#include <functional>

#include "polynomials.h"
#include "run.h"
#include "shuffles.h"
#include "spans.h"

namespace pygno {

template <class T, int Heads>
class Bundle {
 public:
  using PerEdge = Aligned<T, run_edges * Heads>;

  Bundle(const Run<T>& run, int channels, int terms)
      : run_(run), channels_(channels * Heads), terms_(terms) {}

  // Gives each head a copy of what the run knows of its edges.
  void take_run() {
    const auto copy = [edges = run_.size](const auto& from, PerEdge& to) {
      for (int e = 0; e < edges; e += lanes<T>) spread<Heads>(from.from(e), &to[e * Heads]);
    };
    for (int k = 0; k < terms_; ++k) copy(run_.term[k], term_[k]);
    copy(run_.mantissa, mantissa_);
    copy(run_.exponent, exponent_);
  }

  // Of two vectors that hold channels and terms.
  Vec<T> dot(const T* a, const T* b) const {
    const int size = channels_ + terms_ * Heads;
    Vec<T> sum{};
    for (int c = 0; c < size; c += lanes<T>) sum += load(a + c, size - c) * load(b + c, size - c);
    return fold<T, Heads>(sum, std::plus());
  }

  // out[e] = vector . (the source's channels in `array`, terms). Here and below, `array` begins at
  // slot 0 and is padded with zeros. Not inlined, so that both passes get the same bits.
  [[gnu::noinline]] void dots(const T* vector, const T* array, PerEdge& out) const {
    const int edges = run_.size, terms = terms_;
    const T* slope = vector + channels_;
    for (int first = 0; first < edges * Heads; first += interleaved * lanes<T>) {
      Rows<T> sum{};
      for (int k = 0; k < terms; ++k) {
        const Vec<T> factor = repeat<Heads>(slope + k * Heads);
        for (int r = 0; r < interleaved; ++r)
          sum[r] += factor * term_[k].from(first + r * lanes<T>);
      }
      for (int r = 0; r < interleaved; ++r) store(&out[first + r * lanes<T>], sum[r]);
    }
    const int64_t* start = run_.start;
    for_each_channel_span([&](auto span) {
      Vec<T> left[span.vectors];
      for (int v = 0; v < span.vectors; ++v) left[v] = read(span, vector, v);
      const auto products = [&](int e) __attribute__((always_inline)) {
        const T* row = array + start[e];
        Vec<T> sum = left[0] * span.load(row, 0);
        for (int v = 1; v < span.vectors; ++v) sum += left[v] * span.load(row, v);
        return sum;
      };
      for (int e = 0; e < edges; e += per_vector) {
        store(&out[e * Heads], out.from(e * Heads) + sum_each<T, Heads>(products, e));
      }
    });
  }

  // The shift that brings the largest of the edges' weighted exponentials near to one.
  Vec<T> shift(const PerEdge& score) const {
    Vec<T> largest = splat(-T(INFINITY));
    for (int k = 0; k < run_.size * Heads; k += lanes<T>) {
      largest = larger(score.from(k) + exponent_.from(k), largest);
    }
    largest = fold<T, Heads>(largest, larger<Vec<T>>);
    return each_lane<T>([&](int k) { return shift_for(largest[k % Heads]); });
  }

  // out[e] = factor * coefficient * 2^(score - shift). Returns their sum.
  Vec<T> exponentials(const PerEdge& score, Vec<T> shift, Vec<T> factor, PerEdge& out) const {
    // What is left out lies far below rounding, and would make slow subnormal products.
    const Vec<T> least = splat<T>(-2 * std::numeric_limits<T>::digits);
    const int size = run_.size * Heads;
    Vec<T> total{};
    for (int first = 0; first < size; first += interleaved * lanes<T>) {
      Rows<T> power;
      for (int r = 0, k = first; r < interleaved; ++r, k += lanes<T>) {
        power[r] = larger(least, shifted_score(score.from(k), exponent_.from(k), shift));
      }
      const Rows<T> exponential = power_of_two<T>(power);
      for (int r = 0, k = first; r < interleaved && k < size; ++r, k += lanes<T>) {
        const Vec<T> value = factor * mantissa_.from(k) * exponential[r];
        store(&out[k], power[r] == least ? Vec<T>{} : value);
        total += out.from(k);
      }
    }
    return fold<T, Heads>(total, std::plus());
  }

  // to = kept * to + added * the sum over the edges of share[e] * (channels in `array`, terms).
  void gather(const PerEdge& share, const T* array, Vec<T> kept, Vec<T> added, T* to) const {
    const int edges = run_.size;
    const auto update = [&](int64_t first, int64_t end, Vec<T> sum) {
      store(to + first, kept * load(to + first, end - first) + added * sum, end - first);
    };
    for_each_channel_span([&](auto span) {
      constexpr int chains = std::min(8 / span.vectors, per_vector);
      Vec<T> sum[chains][span.vectors] = {};
      for (int e = 0; e < edges; e += chains) {
        for (int k = 0; k < chains; ++k) {
          const T* row = array + run_.start[e + k];
          const Vec<T> factor = repeat<Heads>(&share[(e + k) * Heads]);
          for (int v = 0; v < span.vectors; ++v) sum[k][v] += factor * span.load(row, v);
        }
      }
#pragma GCC unroll 8
      for (int v = 0; v < span.vectors; ++v) {
        for (int k = 1; k < chains; ++k) sum[0][v] += sum[k][v];
        update(span.first + v * lanes<T>, channels_, sum[0][v]);
      }
    });
    // Several terms at once, as each sum is a chain.
    constexpr int together = std::max(interleaved, per_vector);
    for (int first = 0; first < terms_; first += together) {
      Vec<T> sum[together] = {};
      for (int block = 0; block < together && first + block < terms_; block += interleaved) {
        const PerEdge* term = term_ + first + block;
        Rows<T> part{};
        for (int k = 0; k < edges * Heads; k += lanes<T>) {
          for (int r = 0; r < interleaved; ++r) part[r] += share.from(k) * term[r].from(k);
        }
        std::copy(part.begin(), part.end(), sum + block);
      }
      for (int k = 0; k < together && first + k < terms_; k += per_vector) {
        update(channels_ + (first + k) * Heads, channels_ + terms_ * Heads,
               sum_each<T, Heads>([&](int term) { return sum[term]; }, k));
      }
    }
  }

  // Adds share[e] * vector to each source's channels in `array`.
  void scatter(const PerEdge& share, const T* vector, T* array) const {
    const int edges = run_.size;
    for_each_channel_span([&](auto span) {
      Vec<T> added[span.vectors];
      for (int v = 0; v < span.vectors; ++v) added[v] = read(span, vector, v);
      for (int e = 0; e < edges; ++e) {
        T* row = array + run_.start[e];
        const Vec<T> factor = repeat<Heads>(&share[e * Heads]);
        for (int v = 0; v < span.vectors; ++v) span.add(row, v, factor * added[v]);
      }
    });
  }

 private:
  static constexpr int per_vector = lanes<T> / Heads;

  template <class Task>
  [[gnu::always_inline]] void for_each_channel_span(Task task) const {
    for_each_whole_span<T, 8>(padded<T>(channels_), task);
  }

  // From a vector whose channels are not padded.
  Vec<T> read(auto span, const T* vector, int v) const {
    const int64_t first = span.first + v * lanes<T>;
    return v + 1 < span.vectors ? load(vector + first) : load(vector + first, channels_ - first);
  }

  const Run<T>& run_;
  const int channels_, terms_;  // The channels are those of all heads.
  PerEdge mantissa_, exponent_;
  // In whole blocks of `interleaved`. The terms that do not exist stay zero.
  PerEdge term_[(max_terms + interleaved - 1) / interleaved * interleaved];
};

}  // namespace pygno
