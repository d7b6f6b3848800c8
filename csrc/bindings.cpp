// The functions that every back end has.
#include "arguments.h"

namespace pygno {
namespace {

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

template <class T>
using IntegralArgs = std::tuple<QuadratureArgs, Array<double>, Array<T>, std::vector<int>,
                                Optional<T>, Optional<T>, Array<T>, int, int, Optional<T>>;

template <class T>
Integral<T> unpack(const IntegralArgs<T>& args, int64_t first_row, int64_t rows) {
  const auto& [quadrature, scale, parameters, widths, source_term, query_term, features,
               contraction, order, mixing] = args;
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
                       order,
                       data(mixing),
                       mixing ? extent(*mixing, 1) : 0};
  integral.quadrature.graph.begin = first_row;
  integral.quadrature.graph.end = first_row + rows;
  return integral;
}

template <class T>
using GradientsArgs = std::tuple<Optional<T>, Array<T>, Optional<T>, Optional<T>, Optional<double>,
                                 Optional<double>, Optional<double>, Optional<T>>;

template <class T>
Gradients<T> unpack(const GradientsArgs<T>& args) {
  const auto& [features, parameters, source_term, query_term, source_pos, query_pos, quad_weight,
               mixing] = args;
  return {static_cast<int>(parameters.shape(0)),
          data(features),
          parameters.data(),
          data(source_term),
          data(query_term),
          data(source_pos),
          data(query_pos),
          data(quad_weight),
          data(mixing)};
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
