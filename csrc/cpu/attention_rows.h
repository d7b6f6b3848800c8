// Attention at one query, for each head of a group, with an online softmax.
#pragma once

#include "chain_rule.h"
#include "run.h"

namespace pygno {

// The derivatives of the loss in a run's coefficients and position terms, summed over the heads.
template <class T>
struct GeometryDeltas {
  double coefficient[run_edges] = {};
  typename Run<T>::PerEdge term[max_terms];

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

// The arrays of one query hold its heads side by side.
template <class T>
class AttentionRows {
 public:
  AttentionRows(const AttentionLayer<T>& layer, const Layout& layout)
      : layer_(layer), run_(layer, layout), width_(layer.channels + layer.terms) {}

  void fetch(const Turn& turn, const T* grad_keys) { run_.fetch(turn, layer_.keys, grad_keys); }

  void forward(Turn turn, const T* query, const Attended<T>& out) {
    while (run_.advance(turn, false)) {
      for (int head = 0; head < layer_.heads; ++head) {
        const T* keys = layer_.keys + head * 2 * layer_.channels;
        run_.dots(query + head * width_, keys, score_);
        const T shift = run_.shift(score_), total = run_.exponentials(score_, shift, 1, share_);
        const Merger<T> merger = merge(out.normalizer[head], {shift, total});
        out.normalizer[head] = merger.normalizer;
        run_.gather(share_, keys + layer_.channels, merger.kept, merger.added,
                    out.mean + head * width_);
      }
    }
  }

  // Computes the scores again. Adds to `grad_query`, and to the keys and geometry in `gradients`.
  void backward(Turn turn, const T* query, const Attended<T>& out, const T* grad_mean,
                T* grad_query, const LayerGradients<T>& gradients) {
    const bool geometry = gradients.source_pos;
    while (run_.advance(turn, geometry)) {
      for (int head = 0; head < layer_.heads; ++head) {
        const Normalizer<T> normalizer = out.normalizer[head];
        if (normalizer.total == 0) continue;
        const int at = head * width_, key = head * 2 * layer_.channels,
                  value = key + layer_.channels;
        const T average = dot(grad_mean + at, out.mean + at, width_);
        run_.dots(query + at, layer_.keys + key, score_);
        run_.dots(grad_mean + at, layer_.keys + value, excess_);
        run_.exponentials(score_, normalizer.shift, 1 / normalizer.total, share_);
        for (int e = 0; e < run_.size; e += lanes<T>) {
          store(&excess_[e], excess_.from(e) - average);
          store(&delta_[e], static_cast<T>(ln_2) * share_.from(e) * excess_.from(e));
        }
        run_.gather(delta_, layer_.keys + key, 1, 1, grad_query + at);
        run_.scatter(delta_, query + at, gradients.keys + key);
        run_.scatter(share_, grad_mean + at, gradients.keys + value);
        if (geometry) add_geometry_deltas(normalizer, query + at, grad_mean + at);
      }
      if (geometry) deltas_.pull_back(layer_, run_, turn.row, gradients);
    }
  }

 private:
  void add_geometry_deltas(Normalizer<T> normalizer, const T* query, const T* grad_mean) {
    for (int e = 0; e < run_.size; ++e) {
      deltas_.coefficient[e] +=
          excess_[e] * share_per_weight(score_[e], run_.mantissa[e], run_.exponent[e], normalizer);
    }
    for (int k = 0; k < layer_.terms; ++k) {
      add_scaled(deltas_.term[k].at, query[layer_.channels + k], delta_.at, run_.size);
      add_scaled(deltas_.term[k].at, grad_mean[layer_.channels + k], share_.at, run_.size);
    }
  }

  const AttentionLayer<T>& layer_;
  Run<T> run_;
  const int width_;
  GeometryDeltas<T> deltas_;
  typename Run<T>::PerEdge score_, share_, excess_, delta_;
};

}  // namespace pygno
