// The kernel integral. Nothing outlives a tile of edges: the backward pass computes it again.
#include "chain_rule.h"
#include "contractions.h"
#include "threads.h"

namespace pygno {
namespace {

// Calls task(contraction) with the object that implements the integral's contraction.
template <class T, class Task>
void with_contraction(const Integral<T>& integral, Task task) {
  switch (integral.contraction) {
    case Contraction::scalar:
      return task(ChannelwiseContraction<T, true>(integral));
    case Contraction::diagonal:
      return task(ChannelwiseContraction<T, false>(integral));
    case Contraction::outer:
      return task(OuterContraction<T>(integral));
  }
}

// The same gradients, with each pointer moved to the copy that belongs to `part`.
template <class T>
Gradients<T> own_copy(Gradients<T> gradients, const Integral<T>& integral, int64_t part) {
  const auto skip = [&](auto*& array, int64_t size) {
    if (array) array += part * size;
  };
  skip(gradients.parameters, integral.mlp.start(integral.mlp.layers));
  skip(gradients.features, integral.sources * integral.functions * integral.channels);
  skip(gradients.source_term, integral.sources * integral.mlp.width[1]);
  skip(gradients.source_pos, integral.sources * integral.quadrature.balls.dim);
  skip(gradients.quad_weight, integral.sources);
  return gradients;
}

}  // namespace

void normalizing_scale(const Quadrature& quadrature, double* scale) {
  const Graph& graph = quadrature.graph;
  for_each_row(graph, 16, [&](int64_t row) {
    double total = 0;
    for (int64_t edge = graph.ptr[row]; edge < graph.ptr[row + 1]; ++edge) {
      total += quadrature.weight(graph.source(row, edge), row);
    }
    scale[row] = scale_for(total);
  });
}

template <class T>
void integrate(const Integral<T>& integral, T* out) {
  const Graph& graph = integral.quadrature.graph;
  const int parts = threads_for(edge_count(graph), 4 * tile_edges);
  parallel_rows(graph, parts, [&](int64_t, const Graph& rows) {
    with_contraction(integral, [&](auto contraction) {
      TileMlp<T> mlp(integral, false);
      for (Tile<T> tile(integral, rows); tile.advance();) {
        tile.prefetch_sources(integral.features);
        mlp.forward(tile);
        contraction.forward(tile, mlp, out);
      }
    });
  });
}

template <class T>
void integrate_backward(const Integral<T>& integral, const T* grad_out, const double* mean,
                        const Gradients<T>& gradients, T* out) {
  parallel_rows(integral.quadrature.graph, gradients.parts, [&](int64_t part, const Graph& rows) {
    const Gradients<T> own = own_copy(gradients, integral, part);
    with_contraction(integral, [&](auto contraction) {
      TileMlp<T> mlp(integral, true);
      T sensitivity[tile_edges];
      for (Tile<T> tile(integral, rows); tile.advance();) {
        tile.prefetch_sources(integral.features);
        tile.prefetch_sources(own.features);
        mlp.forward(tile);
        contraction.backward(tile, mlp, grad_out, own.features,
                             own.source_pos ? sensitivity : nullptr, out);
        mlp.backward(tile, own);
        for (int e = 0; own.source_pos && e < tile.size; ++e) {
          add_geometry_gradients(integral, tile.source[e], tile.query[e], tile.profile[e],
                                 sensitivity[e], mlp.input_delta()[e], mean, own,
                                 [](double* to, double value) { *to += value; });
        }
      }
    });
  });
}

template void integrate(const Integral<float>&, float*);
template void integrate(const Integral<double>&, double*);
template void integrate_backward(const Integral<float>&, const float*, const double*,
                                 const Gradients<float>&, float*);
template void integrate_backward(const Integral<double>&, const double*, const double*,
                                 const Gradients<double>&, double*);

}  // namespace pygno
