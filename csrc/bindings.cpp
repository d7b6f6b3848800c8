// Turns tensors into the structs of kernels.h. Every back end is a module with these functions.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "kernels.h"

namespace nb = nanobind;

namespace pygno {
namespace {

template <class T>
using Array = nb::ndarray<T, nb::c_contig>;
template <class T>
using Optional = std::optional<Array<T>>;

template <class T>
T* data(const Optional<T>& array) {
  return array ? array->data() : nullptr;
}

template <class T>
int64_t extent(const Array<T>& array, size_t axis) {
  return static_cast<int64_t>(array.shape(axis));
}

// Each tuple lists the members of its struct in order, less the sizes that the arrays carry.

using GraphArgs = std::tuple<Array<int64_t>, Array<int64_t>, bool>;

Graph unpack(const GraphArgs& args) {
  const auto& [ptr, index, consecutive] = args;
  return {ptr.data(), index.data(), consecutive, 0, extent(ptr, 0) - 1};
}

using BallsArgs = std::tuple<Array<double>, Array<double>, Optional<double>, double>;

Balls unpack(const BallsArgs& args) {
  const auto& [source, query, period, radius] = args;
  return {source.data(), query.data(), data(period), static_cast<int>(source.shape(1)), radius};
}

using PointsArgs = std::tuple<Array<int64_t>, Array<int64_t>>;

SortedPoints unpack(const PointsArgs& args) {
  const auto& [key, index] = args;
  return {key.data(), index.data(), extent(key, 0)};
}

using CellListArgs = std::tuple<PointsArgs, PointsArgs, std::array<int64_t, 3>>;

CellList unpack(const CellListArgs& args) {
  const auto& [sources, queries, cells] = args;
  return {unpack(sources), unpack(queries), {cells[0], cells[1], cells[2]}};
}

template <class T>
Messages<T> unpack(const GraphArgs& graph, const Array<T>& x) {
  return {unpack(graph), x.data(), extent(x, 1), extent(x, 2)};
}

using QuadratureArgs = std::tuple<GraphArgs, BallsArgs, Array<double>, int, Optional<double>>;

Quadrature unpack(const QuadratureArgs& args) {
  const auto& [graph, balls, quad_weight, kind, table] = args;
  return {unpack(graph),
          unpack(balls),
          quad_weight.data(),
          {static_cast<Mollifier::Kind>(kind), data(table)}};
}

template <class T>
using IntegralArgs = std::tuple<QuadratureArgs, Array<double>, Array<T>, std::vector<int>,
                                Optional<T>, Optional<T>, Array<T>, int, int>;

template <class T>
Integral<T> unpack(const IntegralArgs<T>& args, int64_t first_row, int64_t rows) {
  const auto& [quadrature, scale, parameters, widths, source_term, query_term, features,
               contraction, order] = args;
  Integral<T> integral{unpack(quadrature),
                       scale.data(),
                       make_mlp<T>(parameters.data(), widths),
                       data(source_term),
                       data(query_term),
                       features.data(),
                       extent(features, 0),
                       extent(features, 1),
                       extent(features, 2),
                       static_cast<Contraction>(contraction),
                       order};
  integral.quadrature.graph.begin = first_row;
  integral.quadrature.graph.end = first_row + rows;
  return integral;
}

template <class T>
using GradientsArgs = std::tuple<Optional<T>, Array<T>, Optional<T>, Optional<T>, Optional<double>,
                                 Optional<double>, Optional<double>>;

template <class T>
Gradients<T> unpack(const GradientsArgs<T>& args) {
  const auto& [features, parameters, source_term, query_term, source_pos, query_pos, quad_weight] =
      args;
  return {static_cast<int>(parameters.shape(0)),
          data(features),
          parameters.data(),
          data(source_term),
          data(query_term),
          data(source_pos),
          data(query_pos),
          data(quad_weight)};
}

template <class T>
using AttentionArgs = std::tuple<QuadratureArgs, Optional<int64_t>, Array<T>, Array<T>>;

template <class T>
Attention<T> unpack(const AttentionArgs<T>& args) {
  const auto& [quadrature, order, query, source] = args;
  const int channels = static_cast<int>(source.shape(2) / 2);
  const int terms = static_cast<int>(query.shape(2)) - channels;
  if (terms > max_terms) throw std::invalid_argument("too many position terms");
  return {unpack(quadrature), data(order),      query.data(), source.data(), extent(source, 0),
          extent(source, 1),  extent(query, 1), channels,     terms};
}

template <class T>
using AttendedArgs = std::tuple<Array<T>, Array<T>>;

template <class T>
Attended<T> unpack(const AttendedArgs<T>& args) {
  const auto& [mean, normalizer] = args;
  return {mean.data(), reinterpret_cast<Normalizer<T>*>(normalizer.data())};
}

template <class T>
using AttentionGradientsArgs =
    std::tuple<Array<T>, Array<T>, Optional<double>, Optional<double>, Optional<double>>;

template <class T>
AttentionGradients<T> unpack(const AttentionGradientsArgs<T>& args) {
  const auto& [query, source, source_pos, query_pos, quad_weight] = args;
  return {static_cast<int>(source.shape(0)),
          query.data(),
          source.data(),
          data(source_pos),
          data(query_pos),
          data(quad_weight)};
}

// Binds a function of N arguments, none of which may be converted: results would go to a copy.
template <size_t N, class Function, class... Args>
void bind(nb::module_& module, const char* name, Function function, Args... args) {
  if constexpr (N == 0) {
    module.def(name, function, args..., nb::call_guard<nb::gil_scoped_release>());
  } else {
    bind<N - 1>(module, name, function, args..., nb::arg().noconvert().none());
  }
}

template <class T>
void bind_typed(nb::module_& module) {
  bind<4>(module, "row_sum",
          [](const GraphArgs& graph, const Array<T>& x, const Optional<T>& weight,
             const Array<T>& out) { row_sum<T>(unpack<T>(graph, x), data(weight), out.data()); });
  bind<3>(module, "row_max", [](const GraphArgs& graph, const Array<T>& x, const Array<T>& out) {
    row_max(unpack<T>(graph, x), out.data());
  });
  bind<4>(module, "edge_dot",
          [](const GraphArgs& graph, const Array<T>& x, const Array<T>& y, const Array<T>& out) {
            edge_dot<T>(unpack<T>(graph, x), y.data(), out.data());
          });
  bind<3>(module, "integrate",
          [](const IntegralArgs<T>& integral, int64_t first_row, const Array<T>& out) {
            integrate(unpack<T>(integral, first_row, extent(out, 0)), out.data());
          });
  bind<6>(
      module, "integrate_backward",
      [](const IntegralArgs<T>& integral, int64_t first_row, const Array<T>& grad_out,
         const Optional<double>& mean, const GradientsArgs<T>& gradients, const Optional<T>& out) {
        integrate_backward<T>(unpack<T>(integral, first_row, extent(grad_out, 0)), grad_out.data(),
                              data(mean), unpack<T>(gradients), data(out));
      });
  bind<2>(module, "attend", [](const AttentionArgs<T>& attention, const AttendedArgs<T>& out) {
    attend(unpack<T>(attention), unpack<T>(out));
  });
  bind<4>(module, "attend_backward",
          [](const AttentionArgs<T>& attention, const AttendedArgs<T>& out, const Array<T>& grad,
             const AttentionGradientsArgs<T>& gradients) {
            attend_backward(unpack<T>(attention), unpack<T>(out), grad.data(),
                            unpack<T>(gradients));
          });
}

}  // namespace

void bind_kernels(nb::module_& module) {
  bind<4>(module, "count_neighbors",
          [](const BallsArgs& balls, const CellListArgs& list, int64_t limit,
             const Array<int64_t>& count) {
            count_neighbors(unpack(balls), unpack(list), limit, count.data());
          });
  bind<5>(module, "list_neighbors",
          [](const BallsArgs& balls, const CellListArgs& list, const Array<int64_t>& ptr,
             const Array<int64_t>& source, const Optional<int64_t>& query) {
            list_neighbors(unpack(balls), unpack(list), ptr.data(), source.data(), data(query));
          });
  bind<3>(module, "normalizing_scale",
          [](const QuadratureArgs& quadrature, int order, const Array<double>& scale) {
            normalizing_scale(unpack(quadrature), order, scale.data());
          });
  bind_typed<float>(module);
  bind_typed<double>(module);
}

}  // namespace pygno
