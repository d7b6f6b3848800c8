// The kernel integral. Nothing outlives a tile of edges: the backward pass computes it again.
#include "chain_rule.h"
#include "contractions.h"
#include "jet_mlp.h"
#include "mixing.h"

namespace pygno {
namespace {

template <class T>
int streams_of(const Integral<T>& integral) {
  return jet_streams(integral.quadrature.balls.dim, integral.order);
}

// The numbers that one stream has in a row of sums.
template <class T>
int64_t stream_width(const Integral<T>& integral) {
  return integral.functions * sums_pitch(integral);
}

// What a pass reads of one source: its place, its weight and its values.
template <class T>
int64_t source_bytes(const Integral<T>& integral) {
  const int64_t term = integral.source_term ? integral.mlp.width[1] : 0;
  return 32 + sizeof(T) * (integral.functions * integral.channels + term);
}

// Calls task(mlp, contraction) with the objects that implement the integral.
template <class T, class Task>
void with_parts(const Integral<T>& integral, bool with_backward, Task task) {
  const int streams = streams_of(integral);
  const auto with_contraction = [&](auto&& mlp) {
    switch (integral.contraction) {
      case Contraction::scalar:
        return task(mlp, ChannelwiseContraction<T, true>(integral, streams));
      case Contraction::diagonal:
        return task(mlp, ChannelwiseContraction<T, false>(integral, streams));
      case Contraction::outer:
        return task(mlp, OuterContraction<T>(integral, streams));
    }
  };
  if (integral.order > 0) return with_contraction(JetMlp<T>(integral, with_backward));
  with_contraction(TileMlp<T>(integral, with_backward));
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
  skip(gradients.mixing, sums_size(integral) * integral.outputs);
  return gradients;
}

template <class T>
void tile_backward(const Integral<T>& integral, const Tile<T>& tile, auto& mlp, auto& contraction,
                   const T* grad_sums, const double* mean, const Gradients<T>& gradients, T* sums) {
  T sensitivity[tile_edges];
  mlp.forward(tile);
  for (int s = 0; s < streams_of(integral); ++s) {
    const int64_t first = s * stream_width(integral);
    contraction.backward(tile, mlp.output(s), mlp.output_delta(s), grad_sums + first,
                         gradients.features, gradients.source_pos ? sensitivity : nullptr,
                         sums ? sums + first : nullptr);
  }
  mlp.backward(tile, gradients);
  for (int e = 0; gradients.source_pos && e < tile.size; ++e) {
    add_geometry_gradients(integral, tile.source[e], tile.query[e], tile.profile[e], sensitivity[e],
                           mlp.input_delta()[e], mean, gradients,
                           [](double* to, double value) { *to += value; });
  }
}

template <int Dim>
[[gnu::flatten]] double total_weight(const Quadrature quadrature, int64_t row) {
  const Ball<Dim> ball(quadrature, row);
  double total = 0, q;
  for (int64_t edge = quadrature.graph.ptr[row]; edge < quadrature.graph.ptr[row + 1]; ++edge) {
    const int64_t i = quadrature.graph.source(row, edge);
    if (!ball.measure(i, q, [](int, double) {})) continue;
    total += quadrature.quad_weight[i] * quadrature.mollifier(q).value;
  }
  return total;
}

}  // namespace

void normalizing_scale(const Quadrature& quadrature, int order, double* scale) {
  const Graph& graph = quadrature.graph;
  if (order > 0) {
    const Jets jets(quadrature.balls.dim, order);
    return for_each_row(graph, 64, [&](int64_t row) {
      jets.normalizing_scale(quadrature, row, scale + row * jets.streams);
    });
  }
  with_dim(quadrature.balls, [&](auto dim) {
    for_each_row(graph, 16,
                 [&](int64_t row) { scale[row] = scale_for(total_weight<dim>(quadrature, row)); });
  });
}

template <class T>
void integrate(const Integral<T>& integral, T* out) {
  const Graph& graph = integral.quadrature.graph;
  const int parts = threads_for(edge_count(graph), 4 * tile_edges);
  const Layout layout(integral.quadrature, source_bytes(integral));
  const Mixing<T> mixing(integral, streams_of(integral));
  layout.parallel_turns(parts, [&](int64_t, Turns turns) {
    Recent recent(source_bytes(integral));
    with_parts(integral, false, [&](auto& mlp, auto contraction) {
      mixing.forward(turns, out, [&](Turns rows, T* sums) {
        for (Tile<T> tile(integral, layout, rows, mlp.input(), mlp.capacity); tile.advance();) {
          tile.prefetch_sources(recent, nullptr);
          mlp.forward(tile);
          for (int s = 0; s < streams_of(integral); ++s) {
            contraction.forward(tile, mlp.output(s), sums + s * stream_width(integral));
          }
        }
      });
    });
  });
}

template <class T>
void integrate_backward(const Integral<T>& integral, const T* grad_out, const double* mean,
                        const Gradients<T>& gradients, T* out) {
  const Layout layout(integral.quadrature, source_bytes(integral));
  const Mixing<T> mixing(integral, streams_of(integral));
  layout.parallel_turns(gradients.parts, [&](int64_t part, Turns turns) {
    const Gradients<T> own = own_copy(gradients, integral, part);
    Recent recent(2 * source_bytes(integral));
    with_parts(integral, true, [&](auto& mlp, auto contraction) {
      mixing.backward(turns, grad_out, out, own.mixing, [&](Turns rows, const T* grad, T* sums) {
        for (Tile<T> tile(integral, layout, rows, mlp.input(), mlp.capacity); tile.advance();) {
          tile.prefetch_sources(recent, own.features);
          tile_backward(integral, tile, mlp, contraction, grad, mean, own, sums);
        }
      });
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
