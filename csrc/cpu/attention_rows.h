// Attention at one query, for each head of a group, with an online softmax.
#pragma once

#include "bundle.h"
#include "chain_rule.h"
#include "key_gradients.h"

namespace pygno {

// The derivatives of the loss in a run's coefficients and position terms, summed over the heads.
template <class T>
struct GeometryDeltas {
  double coefficient[run_edges] = {};
  T term[max_terms][run_edges] = {};

  void pull_back(const AttentionLayer<T>& layer, const Run<T>& run, int64_t row,
                 const LayerGradients<T>& gradients) {
    const Quadrature& quadrature = layer.quadrature;
    const int dim = quadrature.balls.dim;
    for (int e = 0; e < run.size; ++e) {
      const double squared = quadrature.balls.squared_distance(run.source[e], row);
      if (!quadrature.balls.contains(squared)) continue;
      const auto offset_delta = [&](int axis) {
        return layer.terms ? term[axis][e] + 2 * run.term[axis][e] * term[dim][e] : 0;
      };
      pull_back_edge(quadrature, run.source[e], row, quadrature.profile(squared), coefficient[e], 1,
                     offset_delta, gradients, [](double* to, double value) { *to += value; });
    }
    *this = {};
  }
};

// The arrays of one query hold its bundles side by side.
template <class T, int Heads>
class AttentionRows {
 public:
  AttentionRows(const AttentionLayer<T>& layer, const Layout& layout, View<T> keys)
      : layer_(layer),
        keys_(keys.data),
        run_(layout, layer.terms, keys.stride),
        bundle_(run_, layer.channels, layer.terms),
        width_(layer.channels + layer.terms),
        half_(padded<T>(layer.channels * Heads)) {}

  void fetch(const Turn& turn, const T* grad_keys) { run_.fetch(turn, keys_, grad_keys); }

  void forward(Turn turn, const T* query, const Attended<T>& out) {
    while (run_.advance(turn, false)) {
      bundle_.take_run();
      for (int head = 0; head < layer_.heads; head += Heads) {
        const T* keys = keys_ + head / Heads * 2 * half_;
        bundle_.dots(query + head * width_, keys, score_);
        const Vec<T> shift = bundle_.shift(score_);
        const Vec<T> total = bundle_.exponentials(score_, shift, splat<T>(1), share_);
        T kept[Heads], added[Heads];
        for (int h = 0; h < Heads; ++h) {
          const Merger<T> merger = merge(out.normalizer[head + h], {shift[h], total[h]});
          out.normalizer[head + h] = merger.normalizer;
          kept[h] = merger.kept, added[h] = merger.added;
        }
        bundle_.gather(share_, keys + half_, repeat<Heads>(kept), repeat<Heads>(added),
                       out.mean + head * width_);
      }
    }
  }

  // Computes the scores again. Adds to `grad_query`, `grad_keys` and the geometry in `gradients`.
  void backward(Turn turn, const T* query, const Attended<T>& out, const T* grad_mean,
                T* grad_query, KeyGradients<T>& grad_keys, const LayerGradients<T>& gradients) {
    const bool geometry = gradients.source_pos;
    const Vec<T> zero{}, one = splat<T>(1);
    while (run_.advance(turn, geometry)) {
      bundle_.take_run();
      grad_keys.open(run_.slot, run_.size);
      for (int head = 0; head < layer_.heads; head += Heads) {
        const Normalizer<T>* normalizer = out.normalizer + head;
        if (std::all_of(normalizer, normalizer + Heads, [](auto n) { return n.total == 0; }))
          continue;
        const Vec<T> shift = each_lane<T>([&](int k) { return normalizer[k % Heads].shift; });
        const Vec<T> total = each_lane<T>([&](int k) { return normalizer[k % Heads].total; });
        const int at = head * width_, key = head / Heads * 2 * half_, value = key + half_;
        const Vec<T> average = bundle_.dot(grad_mean + at, out.mean + at);
        bundle_.dots(query + at, keys_ + key, score_);
        bundle_.dots(grad_mean + at, keys_ + value, excess_);
        bundle_.exponentials(score_, shift, total == zero ? zero : one / total, share_);
        for (int k = 0; k < run_.size * Heads; k += lanes<T>) {
          store(&excess_[k], excess_.from(k) - average);
          store(&delta_[k], static_cast<T>(ln_2) * share_.from(k) * excess_.from(k));
        }
        bundle_.gather(delta_, keys_ + key, one, one, grad_query + at);
        bundle_.scatter(delta_, query + at, grad_keys.data() + key);
        bundle_.scatter(share_, grad_mean + at, grad_keys.data() + value);
        if (geometry) add_geometry_deltas(normalizer, query + at, grad_mean + at);
      }
      if (geometry) deltas_.pull_back(layer_, run_, turn.row, gradients);
    }
  }

 private:
  void add_geometry_deltas(const Normalizer<T>* normalizer, const T* query, const T* grad_mean) {
    for (int h = 0; h < Heads; ++h) {
      if (normalizer[h].total == 0) continue;
      for (int e = 0, at = h; e < run_.size; ++e, at += Heads) {
        deltas_.coefficient[e] += excess_[at] * share_per_weight(score_[at], run_.mantissa[e],
                                                                 run_.exponent[e], normalizer[h]);
      }
      for (int k = 0; k < layer_.terms; ++k) {
        const int term = (layer_.channels + k) * Heads + h;
        const T slope = query[term], grad = grad_mean[term];
        for (int e = 0; e < run_.size; ++e) {
          deltas_.term[k][e] += slope * delta_[e * Heads + h] + grad * share_[e * Heads + h];
        }
      }
    }
  }

  const AttentionLayer<T>& layer_;
  const T* keys_;
  Run<T> run_;
  Bundle<T, Heads> bundle_;
  const int width_, half_;  // of one head's query, and of a bundle's keys
  GeometryDeltas<T> deltas_;
  typename Bundle<T, Heads>::PerEdge score_, share_, excess_, delta_;
};

}  // namespace pygno
