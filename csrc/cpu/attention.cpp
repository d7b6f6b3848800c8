// Local attention with its maps. Keys and values lie in the layout's order, and queries exist for a
// tile of rows at a time. The backward pass computes both again.
#include "attention_maps.h"
#include "attention_rows.h"

namespace pygno {
namespace {

// What one part of the backward pass adds to, and its tiles for the sources.
template <class T>
struct PartSums {
  BundledMaps<T> maps;
  KeyGradients<T> keys;
  Matrix<T> total;
  RowTile<T> grad_x;

  explicit PartSums(const AttentionLayer<T>& layer)
      : maps(layer),
        keys(layer.quadrature.sources, maps.bundling.stride),
        total(tile_rows, maps.bundling.stride),
        grad_x(layer.inputs) {}
};

// One group of heads on one function.
template <class T>
class Pass {
 public:
  // Fills `keys`.
  Pass(const AttentionLayer<T>& layer, const Layout& layout, const GroupMaps<T>& maps,
       int64_t function, View<T> keys)
      : layer_(layer),
        layout_(layout),
        maps_(maps),
        function_(function),
        keys_(keys),
        width_(layer.heads * (layer.channels + layer.terms)) {
    const int parts = threads_for(sources() * maps.source.size(), 1 << 18);
    for_each_source_tile(parts, [&](int64_t, int64_t first, int rows, RowTile<T>& x) {
      maps.source.apply(x.view(), rows, keys.at(first));
    });
  }

  void forward(const Attended<T>& kept, T* out) {
    const int parts = threads_for(edge_count(layer_.quadrature.graph), 1024);
    layout_.parallel_turns(parts, [&](int64_t, Turns turns) {
      RowTile<T> result(layer_.outputs);
      with_rows([&](auto& attention) {
        for_each_query_tile(turns, [&](Turns tile, auto row, RowTile<T>&, RowTile<T>& query) {
          const int rows = static_cast<int>(tile.size());
          for (int r = 0; r < rows; ++r) {
            fetch_ahead(tile[r], out, nullptr);
            attention.fetch(after(tile[r], 1), nullptr);
            attention.forward(tile[r], query[r], at_turn(kept, tile[r]));
          }
          maps_.out.apply({at_turn(kept, tile[0]).mean, width_}, rows, result.view());
          result.add_into(out + function_ * layer_.queries * layer_.outputs, rows, row);
        });
      });
    });
  }

  // Each part has its own `sums`.
  void backward(const Attended<T>& kept, const T* grad_out, const LayerGradients<T>& gradients,
                std::vector<PartSums<T>>& sums) {
    layout_.parallel_turns(gradients.parts, [&](int64_t part, Turns turns) {
      const LayerGradients<T> own = own_copy(gradients, part);
      const HeadMaps<T> grad_maps = sums[part].maps.view();
      KeyGradients<T>& grad_keys = sums[part].keys;
      grad_keys.clear();
      RowTile<T> grad(layer_.outputs), grad_mean(width_), grad_query(width_), grad_x(layer_.inputs);
      with_rows([&](auto& attention) {
        for_each_query_tile(turns, [&](Turns tile, auto row, RowTile<T>& x, RowTile<T>& query) {
          const int rows = static_cast<int>(tile.size());
          const View<T> mean{at_turn(kept, tile[0]).mean, width_};
          grad.gather(grad_out + function_ * layer_.queries * layer_.outputs, rows, row);
          maps_.out.backward(mean, grad.view(), rows, grad_mean.view(), grad_maps.out);
          std::fill(grad_query[0], grad_query[rows], T{0});
          for (int r = 0; r < rows; ++r) {
            fetch_ahead(tile[r], gradients.query_x, grad_out);
            attention.fetch(after(tile[r], 1), grad_keys.data());
            attention.backward(tile[r], query[r], at_turn(kept, tile[r]), grad_mean[r],
                               grad_query[r], grad_keys, own);
          }
          maps_.query.backward(x.view(), grad_query.view(), rows, grad_x.view(), grad_maps.query);
          grad_x.add_into(own.query_x, rows, row);
        });
      });
    });
    pull_back_keys(gradients.source_x + function_ * sources() * layer_.inputs, sums);
  }

 private:
  int64_t sources() const { return layer_.quadrature.sources; }

  // Calls task(the AttentionRows for the size of the bundles).
  template <int Heads = max_bundle<T>, class Task>
  void with_rows(Task task) const {
    if constexpr (Heads > 1) {
      if (maps_.bundling.heads < Heads) return with_rows<Heads / 2>(task);
    }
    AttentionRows<T, Heads> attention(layer_, layout_, keys_);
    task(attention);
  }

  void pull_back_keys(T* grad_source_x, std::vector<PartSums<T>>& sums) const {
    const int parts = static_cast<int>(sums.size());
    for_each_source_tile(parts, [&](int64_t part, int64_t first, int rows, RowTile<T>& x) {
      const auto row = [&](int r) { return layout_.source_in(first + r); };
      for (int r = 0; r < rows; ++r)
        prefetch(grad_source_x + row(r) * layer_.inputs, layer_.inputs);
      const View<T> total = sums[part].total.view(), grad_x = sums[part].grad_x.view();
      std::fill(total[0], total[rows], T{0});
      for (const PartSums<T>& each : sums) each.keys.add_to(total, first, rows);
      maps_.source.backward(x.view(), total, rows, grad_x, sums[part].maps.view().source);
      sums[part].grad_x.add_into(grad_source_x, rows, row);
    });
  }

  // Calls task(part, first slot, rows, their inputs).
  template <class Task>
  void for_each_source_tile(int parts, Task task) const {
    const T* inputs = layer_.source_x + function_ * sources() * layer_.inputs;
    parallel(parts, [&](int64_t part) {
      RowTile<T> x(layer_.inputs);
      const int64_t end = sources() * (part + 1) / parts;
      for (int64_t first = sources() * part / parts; first < end; first += tile_rows) {
        const int rows = static_cast<int>(std::min<int64_t>(tile_rows, end - first));
        x.gather(inputs, rows, [&](int r) { return layout_.source_in(first + r); });
        for (int64_t slot = first + rows; slot < std::min(end, first + 2 * rows); ++slot) {
          prefetch(inputs + layout_.source_in(slot) * layer_.inputs, layer_.inputs);
        }
        task(part, first, rows, x);
      }
    });
  }

  // Calls task(some turns, the function from their places to their rows, inputs, queries).
  template <class Task>
  void for_each_query_tile(Turns turns, Task task) {
    RowTile<T> x(layer_.inputs), query(width_);
    for (size_t first = 0; first < turns.size(); first += tile_rows) {
      const int rows = static_cast<int>(std::min<size_t>(tile_rows, turns.size() - first));
      const Turns tile = turns.subspan(first, rows);
      const auto row = [=](int r) { return tile[r].row; };
      x.gather(layer_.query_x + function_ * layer_.queries * layer_.inputs, rows, row);
      maps_.query.apply(x.view(), rows, query.view());
      task(tile, row, x, query);
    }
  }

  // Past the end, the last turn.
  const Turn& after(const Turn& turn, int64_t steps) const {
    return (&turn)[std::min<int64_t>(&layout_.turns.back() - &turn, steps)];
  }

  // Rows are scattered in memory. So while one is worked on, these are fetched: the edges of the
  // next but one, the row of `result` that it will add to, and the inputs of its like in the next
  // tile.
  [[gnu::always_inline]] void fetch_ahead(const Turn& turn, const T* result,
                                          const T* grad_out) const {
    const int64_t first = function_ * layer_.queries, later = first + after(turn, tile_rows).row;
    const int width = grad_out ? layer_.inputs : layer_.outputs;
    layout_.prefetch_turn(after(turn, 2));
    prefetch(result + (first + turn.row) * width, width);
    prefetch(layer_.query_x + later * layer_.inputs, layer_.inputs);
    if (grad_out) prefetch(grad_out + later * layer_.outputs, layer_.outputs);
  }

  // What is kept goes by pass and then by turn.
  Attended<T> at_turn(const Attended<T>& kept, const Turn& turn) const {
    const int64_t pass = function_ * layer_.groups + maps_.group;
    const int64_t k = pass * layer_.queries + (&turn - layout_.turns.data());
    return {kept.mean + k * width_, kept.normalizer + k * layer_.heads};
  }

  // The same gradients, with the pointers that rows add to moved to this function and to `part`.
  LayerGradients<T> own_copy(LayerGradients<T> gradients, int64_t part) const {
    gradients.query_x += function_ * layer_.queries * layer_.inputs;
    if (gradients.source_pos) {
      gradients.source_pos += part * sources() * layer_.quadrature.balls.dim;
      gradients.quad_weight += part * sources();
    }
    return gradients;
  }

  const AttentionLayer<T>& layer_;
  const Layout& layout_;
  const GroupMaps<T>& maps_;
  const int64_t function_;
  const View<T> keys_;
  const int width_;  // of a query, over all heads of the group
};

// Calls task(pass) for each function of a group, and then finish(group).
template <class T, class Task, class Finish>
void for_each_pass(const AttentionLayer<T>& layer, Task task, Finish finish) {
  const int64_t stride = Bundling<T>(layer).stride;
  const Layout layout(layer.quadrature, sizeof(T) * stride);
  const Scratch<T> keys(layer.quadrature.sources, stride);
  for (int64_t group = 0; group < layer.groups; ++group) {
    const GroupMaps<T> maps(layer, group);
    for (int64_t function = 0; function < layer.functions; ++function) {
      task(Pass<T>(layer, layout, maps, function, keys.view()));
    }
    finish(group);
  }
}

}  // namespace

template <class T>
void attend_layer(const AttentionLayer<T>& layer, const Attended<T>& kept, T* out) {
  for_each_pass(layer, [&](Pass<T> pass) { pass.forward(kept, out); }, [](int64_t) {});
}

template <class T>
void attend_layer_backward(const AttentionLayer<T>& layer, const Attended<T>& kept,
                           const T* grad_out, const LayerGradients<T>& gradients) {
  std::vector<PartSums<T>> sums;
  for (int part = 0; part < gradients.parts; ++part) sums.emplace_back(layer);
  const auto backward = [&](Pass<T> pass) { pass.backward(kept, grad_out, gradients, sums); };
  for_each_pass(layer, backward, [&](int64_t group) {
    for (PartSums<T>& part : sums) part.maps.move_into(gradients.maps, group);
  });
}

template void attend_layer(const AttentionLayer<float>&, const Attended<float>&, float*);
template void attend_layer(const AttentionLayer<double>&, const Attended<double>&, double*);
template void attend_layer_backward(const AttentionLayer<float>&, const Attended<float>&,
                                    const float*, const LayerGradients<float>&);
template void attend_layer_backward(const AttentionLayer<double>&, const Attended<double>&,
                                    const double*, const LayerGradients<double>&);

}  // namespace pygno
