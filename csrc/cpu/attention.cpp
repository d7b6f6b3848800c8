// Local attention with an online softmax. The backward pass computes the scores again.
#include "chain_rule.h"
#include "run.h"
#include "threads.h"

namespace pygno {
namespace {

// Calls task(part, turns) on runs of `attention.order` that have about as many edges each.
template <class T, class Task>
void parallel_turns(const Attention<T>& attention, int parts, Task task) {
  const int64_t* ptr = attention.quadrature.graph.ptr;
  std::vector<int64_t> edges(attention.queries + 1);
  for (int64_t k = 0; k < attention.queries; ++k) {
    edges[k + 1] = edges[k] + ptr[attention.order[k] + 1] - ptr[attention.order[k]];
  }
  parallel_rows(Graph{edges.data(), nullptr, false, 0, attention.queries}, parts, task);
}

// Calls task(row) for each turn. The rows are scattered in memory, so their edges and their data
// are fetched ahead, from `arrays` that are laid out like the queries.
template <class T, class Task>
void for_each_turn(const Attention<T>& attention, const Graph& turns, const Attended<T>& out,
                   std::initializer_list<const T*> arrays, Task task) {
  const Graph& graph = attention.quadrature.graph;
  const Balls& balls = attention.quadrature.balls;
  for (int64_t k = turns.begin; k < turns.end; ++k) {
    if (k + 2 < turns.end) {
      const int64_t next = attention.order[k + 1], edge = graph.ptr[next];
      prefetch(graph.ptr + attention.order[k + 2], 1);
      prefetch(graph.index + edge, std::min<int64_t>(run_edges, graph.ptr[next + 1] - edge) + 7);
      prefetch(balls.query_pos + next * balls.dim, 1);
      for (int64_t head = 0; head < attention.heads; ++head) {
        prefetch(out.normalizer + head * attention.queries + next, 1);
        for (const T* array : arrays) {
          prefetch(array + attention.at_query(head, next), attention.width() + 15);
        }
      }
    }
    task(attention.order[k]);
  }
}

// The same gradients, with each pointer moved to the copy that belongs to `part`.
template <class T>
AttentionGradients<T> own_copy(AttentionGradients<T> gradients, const Attention<T>& attention,
                               int64_t part) {
  gradients.source += attention.at_source(part * attention.heads, 0);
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
    const Quadrature& quadrature = attention.quadrature;
    const int dim = quadrature.balls.dim;
    for (int e = 0; e < run.size; ++e) {
      const double squared = quadrature.balls.squared_distance(run.source[e], row);
      if (!quadrature.balls.contains(squared)) continue;
      const auto offset_delta = [&](int axis) {
        return attention.terms ? term[axis][e] + 2 * run.term[axis][e] * term[dim][e] : 0;
      };
      pull_back_edge(quadrature, run.source[e], row, quadrature.profile(squared), coefficient[e], 1,
                     offset_delta, gradients, [](double* to, double value) { *to += value; });
    }
    *this = {};
  }
};

}  // namespace

template <class T>
void attend(const Attention<T>& attention, const Attended<T>& out) {
  const Graph& graph = attention.quadrature.graph;
  parallel_turns(attention, threads_for(edge_count(graph), 1024), [&](int64_t, const Graph& turns) {
    Run<T> run(attention);
    typename Run<T>::PerEdge score, share;
    for_each_turn(attention, turns, out, {attention.query, out.mean}, [&](int64_t row) {
      for (int64_t edge = graph.ptr[row]; run.advance(row, edge, false);) {
        for (int64_t head = 0; head < attention.heads; ++head) {
          const int64_t at = attention.at_query(head, row);
          const T* keys = attention.source + attention.at_source(head, 0);
          Normalizer<T>& normalizer = out.normalizer[head * attention.queries + row];
          run.dots(attention.query + at, keys, score);
          const T shift = run.shift(score), total = run.exponentials(score, shift, 1, share);
          const Merger<T> merger = merge(normalizer, {shift, total});
          normalizer = merger.normalizer;
          run.gather(share, keys + attention.channels, merger.kept, merger.added, out.mean + at);
        }
      }
    });
  });
}

template <class T>
void attend_backward(const Attention<T>& attention, const Attended<T>& out, const T* grad_mean,
                     const AttentionGradients<T>& gradients) {
  const Graph& graph = attention.quadrature.graph;
  const int channels = attention.channels;
  const bool geometry = gradients.source_pos;
  parallel_turns(attention, gradients.parts, [&](int64_t part, const Graph& turns) {
    const AttentionGradients<T> own = own_copy(gradients, attention, part);
    Run<T> run(attention);
    GeometryDeltas<T> deltas;
    typename Run<T>::PerEdge score, share, excess, delta;

    const auto backward = [&](int64_t head, int64_t row) {
      const Normalizer<T> normalizer = out.normalizer[head * attention.queries + row];
      if (normalizer.total == 0) return;
      const int64_t at = attention.at_query(head, row), first = attention.at_source(head, 0);
      const T *query = attention.query + at, *grad = grad_mean + at,
              *keys = attention.source + first;
      const T average = dot(grad, out.mean + at, attention.width());
      run.dots(query, keys, score);
      run.exponentials(score, normalizer.shift, 1 / normalizer.total, share);
      run.dots(grad, keys + channels, excess);
      for (int e = 0; e < run.size; e += lanes<T>) {
        store(&excess[e], excess.from(e) - average);
        store(&delta[e], static_cast<T>(ln_2) * share.from(e) * excess.from(e));
      }
      run.gather(delta, keys, 1, 1, own.query + at);
      run.scatter(delta, query, own.source + first);
      run.scatter(share, grad, own.source + first + channels);
      if (!geometry) return;
      for (int e = 0; e < run.size; ++e) {
        deltas.coefficient[e] +=
            excess[e] * share_per_weight(score[e], run.mantissa[e], run.exponent[e], normalizer);
      }
      for (int k = 0; k < attention.terms; ++k) {
        add_scaled(deltas.term[k].at, query[channels + k], delta.at, run.size);
        add_scaled(deltas.term[k].at, grad[channels + k], share.at, run.size);
      }
    };

    const auto arrays =
        std::initializer_list<const T*>{attention.query, out.mean, grad_mean, own.query};
    for_each_turn(attention, turns, out, arrays, [&](int64_t row) {
      for (int64_t edge = graph.ptr[row]; run.advance(row, edge, geometry);) {
        for (int64_t head = 0; head < attention.heads; ++head) backward(head, row);
        if (geometry) deltas.pull_back(attention, run, row, own);
      }
    });
  });
}

template void attend(const Attention<float>&, const Attended<float>&);
template void attend(const Attention<double>&, const Attended<double>&);
template void attend_backward(const Attention<float>&, const Attended<float>&, const float*,
                              const AttentionGradients<float>&);
template void attend_backward(const Attention<double>&, const Attended<double>&, const double*,
                              const AttentionGradients<double>&);

}  // namespace pygno
