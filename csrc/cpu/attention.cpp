// Local attention with its maps. Keys and values lie in the layout's order, and queries exist for a
// tile of rows at a time. The backward pass computes both again.
#include "affine.h"
#include "attention_rows.h"

namespace pygno {
namespace {

// One group of heads on one function.
template <class T>
class Pass {
 public:
  Pass(const AttentionLayer<T>& layer, const Layout& layout, int64_t function, int64_t group)
      : layer_(layer),
        layout_(layout),
        function_(function),
        group_(group),
        width_(layer.heads * (layer.channels + layer.terms)),
        source_map_(map(layer.source_map, layer.inputs, layer.heads * 2 * layer.channels, true)),
        query_map_(map(layer.query_map, layer.inputs, width_, true)),
        out_map_(map(layer.out_map, width_, layer.outputs, false)) {
    const int parts = threads_for(sources() * source_map_.size(), 1 << 18);
    for_each_source_tile(parts, [&](int64_t, int64_t first, int rows, RowTile<T>& x, RowTile<T>&) {
      source_map_.apply(x.view(), rows, {layer.keys + first * layer.stride, layer.stride});
    });
  }

  void forward(const Attended<T>& kept, T* out) {
    layout_.parallel_turns(
        threads_for(edge_count(layer_.quadrature.graph), 1024), [&](int64_t, Turns turns) {
          AttentionRows<T> attention(layer_, layout_);
          RowTile<T> result(layer_.outputs);
          for_each_query_tile(turns, [&](Turns tile, auto row, RowTile<T>&, RowTile<T>& query) {
            const int rows = static_cast<int>(tile.size());
            for (int r = 0; r < rows; ++r) {
              fetch_ahead(tile[r], out, nullptr);
              attention.fetch(after(tile[r], 1), nullptr);
              attention.forward(tile[r], query[r], at_turn(kept, tile[r]));
            }
            out_map_.apply({at_turn(kept, tile[0]).mean, width_}, rows, result.view());
            result.add_into(out + function_ * layer_.queries * layer_.outputs, rows, row);
          });
        });
  }

  void backward(const Attended<T>& kept, const T* grad_out, const LayerGradients<T>& gradients) {
    layout_.parallel_turns(gradients.parts, [&](int64_t part, Turns turns) {
      const LayerGradients<T> own = own_copy(gradients, part);
      std::fill_n(own.keys, sources() * layer_.stride, T{0});
      AttentionRows<T> attention(layer_, layout_);
      RowTile<T> grad(layer_.outputs), grad_mean(width_), grad_query(width_), grad_x(layer_.inputs);
      for_each_query_tile(turns, [&](Turns tile, auto row, RowTile<T>& x, RowTile<T>& query) {
        const int rows = static_cast<int>(tile.size());
        const View<T> mean{at_turn(kept, tile[0]).mean, width_};
        grad.gather(grad_out + function_ * layer_.queries * layer_.outputs, rows, row);
        out_map_.backward(mean, grad.view(), rows, grad_mean.view(), own.out_map);
        for (int r = 0; r < rows; ++r) {
          fetch_ahead(tile[r], gradients.query_x, grad_out);
          attention.fetch(after(tile[r], 1), own.keys);
          std::fill_n(grad_query[r], width_, T{0});
          attention.backward(tile[r], query[r], at_turn(kept, tile[r]), grad_mean[r], grad_query[r],
                             own);
        }
        query_map_.backward(x.view(), grad_query.view(), rows, grad_x.view(), own.query_map);
        grad_x.add_into(own.query_x, rows, row);
      });
    });
    for_each_source_tile(gradients.parts, [&](int64_t part, int64_t first, int rows, RowTile<T>& x,
                                              RowTile<T>& grad_x) {
      const LayerGradients<T> own = own_copy(gradients, part);
      const auto row = [&](int r) { return layout_.source_in(first + r); };
      for (int r = 0; r < rows; ++r) prefetch(own.source_x + row(r) * layer_.inputs, layer_.inputs);
      const View<T> sum{gradients.keys + first * layer_.stride, layer_.stride};
      for (int p = 1; p < gradients.parts; ++p) {
        add_scaled(sum.data, T{1}, sum[p * sources()], rows * sum.stride);
      }
      source_map_.backward(x.view(), sum, rows, grad_x.view(), own.source_map);
      grad_x.add_into(own.source_x, rows, row);
    });
  }

 private:
  int64_t sources() const { return layer_.quadrature.sources; }

  Affine<T> map(const T* matrices, int inputs, int outputs, bool has_bias) const {
    return {matrices + group_ * (inputs + has_bias) * outputs, inputs, outputs, has_bias};
  }

  // Calls task(part, first slot, rows, their inputs, a spare tile as wide).
  template <class Task>
  void for_each_source_tile(int parts, Task task) const {
    const T* inputs = layer_.source_x + function_ * sources() * layer_.inputs;
    parallel(parts, [&](int64_t part) {
      RowTile<T> x(layer_.inputs), spare(layer_.inputs);
      const int64_t end = sources() * (part + 1) / parts;
      for (int64_t first = sources() * part / parts; first < end; first += tile_rows) {
        const int rows = static_cast<int>(std::min<int64_t>(tile_rows, end - first));
        for (int64_t slot = first + rows; slot < std::min(end, first + 2 * rows); ++slot) {
          prefetch(inputs + layout_.source_in(slot) * layer_.inputs, layer_.inputs);
        }
        x.gather(inputs, rows, [&](int r) { return layout_.source_in(first + r); });
        task(part, first, rows, x, spare);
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
      query_map_.apply(x.view(), rows, query.view());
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
    const int64_t pass = function_ * layer_.groups + group_;
    const int64_t k = pass * layer_.queries + (&turn - layout_.turns.data());
    return {kept.mean + k * width_, kept.normalizer + k * layer_.heads};
  }

  // The same gradients, with each pointer moved to what belongs to this pass and to `part`.
  LayerGradients<T> own_copy(LayerGradients<T> gradients, int64_t part) const {
    const int64_t matrix = part * layer_.groups + group_;
    gradients.source_x += function_ * sources() * layer_.inputs;
    gradients.query_x += function_ * layer_.queries * layer_.inputs;
    gradients.source_map += matrix * source_map_.size();
    gradients.query_map += matrix * query_map_.size();
    gradients.out_map += matrix * out_map_.size();
    gradients.keys += part * sources() * layer_.stride;
    if (gradients.source_pos) {
      gradients.source_pos += part * sources() * layer_.quadrature.balls.dim;
      gradients.quad_weight += part * sources();
    }
    return gradients;
  }

  const AttentionLayer<T>& layer_;
  const Layout& layout_;
  const int64_t function_, group_;
  const int width_;  // of a query, over all heads of the group
  Affine<T> source_map_, query_map_, out_map_;
};

template <class T, class Task>
void for_each_pass(const AttentionLayer<T>& layer, Task task) {
  const Layout layout(layer.quadrature, sizeof(T) * layer.stride);
  for (int64_t function = 0; function < layer.functions; ++function) {
    for (int64_t group = 0; group < layer.groups; ++group)
      task(Pass<T>(layer, layout, function, group));
  }
}

}  // namespace

template <class T>
void attend_layer(const AttentionLayer<T>& layer, const Attended<T>& kept, T* out) {
  for_each_pass(layer, [&](Pass<T> pass) { pass.forward(kept, out); });
}

template <class T>
void attend_layer_backward(const AttentionLayer<T>& layer, const Attended<T>& kept,
                           const T* grad_out, const LayerGradients<T>& gradients) {
  for_each_pass(layer, [&](Pass<T> pass) { pass.backward(kept, grad_out, gradients); });
}

template void attend_layer(const AttentionLayer<float>&, const Attended<float>&, float*);
template void attend_layer(const AttentionLayer<double>&, const Attended<double>&, double*);
template void attend_layer_backward(const AttentionLayer<float>&, const Attended<float>&,
                                    const float*, const LayerGradients<float>&);
template void attend_layer_backward(const AttentionLayer<double>&, const Attended<double>&,
                                    const double*, const LayerGradients<double>&);

}  // namespace pygno
