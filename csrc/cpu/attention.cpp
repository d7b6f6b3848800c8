// Local attention with an online softmax. The backward pass computes the scores again.
#include "chain_rule.h"
#include "run.h"
#include "threads.h"

namespace pygno {
namespace {

// Calls task(row) for the rows that have edges. Those with the same first source are close in space
// however the points are numbered, so in that order they find most of their sources in the cache.
template <class Task>
void for_nearby_rows(const Graph& graph, Task task) {
  std::vector<std::pair<int64_t, int64_t>> rows;
  for (int64_t row = graph.begin; row < graph.end; ++row) {
    const int64_t edge = graph.ptr[row];
    if (edge < graph.ptr[row + 1]) rows.emplace_back(graph.source(row, edge), row);
  }
  std::sort(rows.begin(), rows.end());
  for (const auto& [first_source, row] : rows) task(row);
}

// Calls task(at, first) for each function and head, with its place among the queries' vectors and
// the place of source 0 among the sources' numbers.
template <class T, class Task>
void for_each_head(const Attention<T>& attention, int64_t row, Task task) {
  for (int64_t function = 0; function < attention.functions; ++function) {
    for (int64_t head = 0; head < attention.heads; ++head) {
      task(attention.at_query(function, row, head),
           attention.at_source(function, 0, head) * attention.channels);
    }
  }
}

template <class T>
void score_run(const Attention<T>& attention, const Run<T>& run, int64_t at, int64_t first,
               typename Run<T>::PerEdge& score) {
  run.dots(attention.query + at * attention.channels, attention.key + first,
           static_cast<T>(log2_e / std::sqrt(attention.channels)),
           attention.slope + at * attention.terms, static_cast<T>(log2_e), score);
}

// The same gradients, with each pointer moved to the copy that belongs to `part`.
template <class T>
AttentionGradients<T> own_copy(AttentionGradients<T> gradients, const Attention<T>& attention,
                               int64_t part) {
  const int64_t size = attention.at_source(attention.functions, 0, 0) * attention.channels;
  gradients.key += part * size;
  gradients.value += part * size;
  if (gradients.source_pos) {
    gradients.source_pos += part * attention.sources * attention.quadrature.balls.dim;
    gradients.quad_weight += part * attention.sources;
  }
  return gradients;
}

// The derivatives of the loss in a run's coefficients and position terms, summed over the heads.
template <class T>
struct GeometryDeltas {
  double coefficient[run_edges] = {};
  typename Run<T>::PerEdge term[max_terms];

  void pull_back(const Attention<T>& attention, const Run<T>& run, int64_t row,
                 const AttentionGradients<T>& gradients) {
    const int dim = attention.quadrature.balls.dim;
    for (int e = 0; e < run.size; ++e) {
      const auto offset_delta = [&](int axis) {
        return attention.terms ? term[axis][e] + 2 * run.term[axis][e] * term[dim][e] : 0;
      };
      pull_back_edge(attention.quadrature, run.source[e], row, run.profile[e], coefficient[e], 1,
                     offset_delta, gradients, [](double* to, double value) { *to += value; });
    }
    *this = {};
  }
};

}  // namespace

template <class T>
void attend(const Attention<T>& attention, const Attended<T>& out) {
  const Graph& graph = attention.quadrature.graph;
  const int64_t channels = attention.channels, width = attention.heads * channels;
  const auto fetch = [&](int64_t i) {
    prefetch(attention.key + i * width, width);
    prefetch(attention.value + i * width, width);
  };
  parallel_rows(graph, threads_for(edge_count(graph), 1024), [&](int64_t, const Graph& rows) {
    Run<T> run(attention);
    typename Run<T>::PerEdge score, share;
    for_nearby_rows(rows, [&](int64_t row) {
      for (int64_t edge = graph.ptr[row]; run.advance(row, edge, false, fetch);) {
        for_each_head(attention, row, [&](int64_t at, int64_t first) {
          score_run(attention, run, at, first, score);
          const T shift = run.shift(score), total = run.exponentials(score, shift, 1, share);
          const auto [normalizer, kept, added] = merge(out.normalizer[at], {shift, total});
          out.normalizer[at] = normalizer;
          run.gather(share, attention.value + first, kept, added, out.values + at * channels);
          run.gather_terms(share, kept, added, out.terms + at * attention.terms);
        });
      }
    });
  });
}

template <class T>
void attend_backward(const Attention<T>& attention, const Attended<T>& out, const Attended<T>& grad,
                     const AttentionGradients<T>& gradients) {
  const Graph& graph = attention.quadrature.graph;
  const int64_t channels = attention.channels, terms = attention.terms;
  const T temperature = static_cast<T>(1 / std::sqrt(channels));
  const bool geometry = gradients.source_pos;
  parallel_rows(graph, gradients.parts, [&](int64_t part, const Graph& rows) {
    const AttentionGradients<T> own = own_copy(gradients, attention, part);
    const auto fetch = [&, width = attention.heads * channels](int64_t i) {
      prefetch(attention.key + i * width, width);
      prefetch(attention.value + i * width, width);
      prefetch(own.key + i * width, width);
      prefetch(own.value + i * width, width);
    };
    Run<T> run(attention);
    GeometryDeltas<T> deltas;
    typename Run<T>::PerEdge score, share, excess, delta;

    const auto backward_head = [&](int64_t at, int64_t first) {
      const Normalizer<T> row = out.normalizer[at];
      if (row.total == 0) return;
      const T *grad_values = grad.values + at * channels, *grad_terms = grad.terms + at * terms;
      const T mean = dot(grad_values, out.values + at * channels, channels) +
                     dot(grad_terms, out.terms + at * terms, terms);
      score_run(attention, run, at, first, score);
      run.exponentials(score, row.shift, 1 / row.total, share);
      run.dots(grad_values, attention.value + first, 1, grad_terms, 1, excess);
      for (int e = 0; e < run.size; e += lanes<T>) {
        store(&excess[e], excess.from(e) - mean);
        store(&delta[e], share.from(e) * excess.from(e));
      }
      run.gather(delta, attention.key + first, 1, temperature, own.query + at * channels);
      run.gather_terms(delta, 1, 1, own.slope + at * terms);
      run.scatter(delta, temperature, attention.query + at * channels, own.key + first);
      run.scatter(share, 1, grad_values, own.value + first);
      if (!geometry) return;
      for (int e = 0; e < run.size; ++e) {
        deltas.coefficient[e] +=
            excess[e] * share_per_weight(score[e], run.mantissa[e], run.exponent[e], row);
      }
      for (int k = 0; k < terms; ++k) {
        add_scaled(deltas.term[k].at, attention.slope[at * terms + k], delta.at, run.size);
        add_scaled(deltas.term[k].at, grad_terms[k], share.at, run.size);
      }
    };

    for_nearby_rows(rows, [&](int64_t row) {
      for (int64_t edge = graph.ptr[row]; run.advance(row, edge, geometry, fetch);) {
        for_each_head(attention, row, backward_head);
        if (geometry) deltas.pull_back(attention, run, row, own);
      }
    });
  });
}

template void attend(const Attention<float>&, const Attended<float>&);
template void attend(const Attention<double>&, const Attended<double>&);
template void attend_backward(const Attention<float>&, const Attended<float>&,
                              const Attended<float>&, const AttentionGradients<float>&);
template void attend_backward(const Attention<double>&, const Attended<double>&,
                              const Attended<double>&, const AttentionGradients<double>&);

}  // namespace pygno
