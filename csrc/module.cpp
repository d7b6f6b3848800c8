// The entry point of one back end, and the functions that only it has. bindings.cpp has the rest.
#include "arguments.h"

namespace pygno {

void bind_kernels(nb::module_& module);

namespace {

#ifdef PYGNO_GPU
template <class T>
int edges_in_tile(int device, const std::vector<int>& widths, int64_t channels, int contraction) {
  const auto mlp = make_mlp<T>(nullptr, widths);
  return largest_tile(device, mlp, channels, static_cast<Contraction>(contraction));
}

void bind_own(nb::module_& module) {
  module.def("use_stream", use_stream);
  module.def("check_device", check_device);
  module.def("tile_edges_float32", edges_in_tile<float>);
  module.def("tile_edges_float64", edges_in_tile<double>);
}
#else
template <class T>
using LayerArgs = std::tuple<QuadratureArgs, Array<T>, Array<T>, Array<T>, Array<T>, Array<T>, int>;

template <class T>
AttentionLayer<T> unpack(const LayerArgs<T>& args) {
  const auto& [quadrature, source_x, query_x, source_map, query_map, out_map, heads] = args;
  const int channels = static_cast<int>(source_map.shape(2)) / 2;
  const int terms = static_cast<int>(query_map.shape(2)) - channels;
  if (terms > max_terms) throw std::invalid_argument("too many position terms");
  return {unpack(quadrature),
          source_x.data(),
          query_x.data(),
          {source_map.data(), query_map.data(), out_map.data()},
          extent(query_x, 0),
          extent(out_map, 0) / heads,
          extent(query_x, 1),
          heads,
          channels,
          terms,
          static_cast<int>(query_x.shape(2)),
          static_cast<int>(out_map.shape(2))};
}

template <class T>
using LayerGradientsArgs = std::tuple<int, Array<T>, Array<T>, Array<T>, Array<T>, Array<T>,
                                      Optional<double>, Optional<double>, Optional<double> >;

template <class T>
LayerGradients<T> unpack(const LayerGradientsArgs<T>& args) {
  const auto& [parts, source_x, query_x, source_map, query_map, out_map, source_pos, query_pos,
               quad_weight] = args;
  return {parts,
          source_x.data(),
          query_x.data(),
          {source_map.data(), query_map.data(), out_map.data()},
          data(source_pos),
          data(query_pos),
          data(quad_weight)};
}

template <class T>
void bind_attention(nb::module_& module) {
  bind<3>(module, "attend_layer",
          [](const LayerArgs<T>& layer, const AttendedArgs<T>& kept, const Array<T>& out) {
            attend_layer(unpack<T>(layer), unpack<T>(kept), out.data());
          });
  bind<4>(module, "attend_layer_backward",
          [](const LayerArgs<T>& layer, const AttendedArgs<T>& kept, const Array<T>& grad,
             const LayerGradientsArgs<T>& gradients) {
            attend_layer_backward(unpack<T>(layer), unpack<T>(kept), grad.data(),
                                  unpack<T>(gradients));
          });
}

template <class T>
using ModulatedArgs = std::array<Array<T>, 8>;

template <class T>
ModulatedMlp<T> unpack(const ModulatedArgs<T>& args) {
  const auto& [x, film, lift, lift_bias, blocks, block_bias, project, project_bias] = args;
  return {x.data(),
          film.data(),
          {lift.data(), lift_bias.data()},
          {blocks.data(), block_bias.data()},
          {project.data(), project_bias.data()},
          extent(x, 0),
          extent(x, 1),
          static_cast<int>(x.shape(2)),
          static_cast<int>(lift.shape(0)),
          static_cast<int>(blocks.shape(0)),
          static_cast<int>(project.shape(1))};
}

template <class T>
void bind_modulated_mlp(nb::module_& module) {
  bind<3>(module, "modulated_mlp", [](const ModulatedArgs<T>& mlp, int parts, const Array<T>& out) {
    modulated_mlp(unpack<T>(mlp), parts, out.data());
  });
  bind<3>(module, "modulated_mlp_backward",
          [](const ModulatedArgs<T>& mlp, const Array<T>& grad,
             const std::vector<ModulatedArgs<T> >& sums) {
            std::vector<ModulatedGradients<T> > parts;
            for (const auto& [x, film, lift, lift_bias, blocks, block_bias, project, project_bias] :
                 sums) {
              parts.push_back({x.data(),
                               film.data(),
                               {lift.data(), lift_bias.data()},
                               {blocks.data(), block_bias.data()},
                               {project.data(), project_bias.data()}});
            }
            modulated_mlp_backward(unpack<T>(mlp), grad.data(), parts);
          });
}

using TreeArgs = std::tuple<Array<double>, Array<double>, Array<int64_t> >;

SimplexTree unpack(const TreeArgs& args) {
  const auto& [corners, boxes, children] = args;
  return {corners.data(),     boxes.data(),     children.data(),
          extent(corners, 0), corners.shape(1), corners.shape(2)};
}

void bind_own(nb::module_& module) {
  module.def("use_torch_threads", use_torch_threads);
  bind<2>(module, "build_tree", [](const TreeArgs& tree, const Array<int64_t>& nodes) {
    build_tree(unpack(tree), nodes.data());
  });
  bind<4>(module, "find_nearest",
          [](const TreeArgs& tree, const Array<double>& points, const Array<int64_t>& simplex,
             const Array<double>& barycentric) {
            find_nearest(unpack(tree), points.data(), extent(points, 0), simplex.data(),
                         barycentric.data());
          });
  bind_modulated_mlp<float>(module);
  bind_modulated_mlp<double>(module);
  bind_attention<float>(module);
  bind_attention<double>(module);
}
#endif

}  // namespace
}  // namespace pygno

// The indirection expands PYGNO_MODULE before NB_MODULE pastes it into names.
#define PYGNO_DEFINE_MODULE(name) \
  NB_MODULE(name, module) {       \
    pygno::bind_kernels(module);  \
    pygno::bind_own(module);      \
  }

PYGNO_DEFINE_MODULE(PYGNO_MODULE)
