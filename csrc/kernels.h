// What a native back end implements. Python validates every argument and allocates every array;
// all arrays are dense and row-major, and an optional one is null when absent.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "geometry.h"
#include "mollifier.h"

namespace pygno {

// Row j holds the edges ptr[j] <= e < ptr[j + 1], from sources to query j.
struct Graph {
  const int64_t* ptr;
  const int64_t* index;  // each edge's source; if consecutive, each row's first source
  bool consecutive;
  int64_t begin, end;  // the rows to work on

  PYGNO_SHARED int64_t source(int64_t row, int64_t edge) const {
    return consecutive ? index[row] + (edge - ptr[row]) : index[edge];
  }
};

// Radius search ----------------------------------------------------------------------------------

// Points in the order of their cells' keys.
struct SortedPoints {
  const int64_t* key;
  const int64_t* index;
  int64_t size;
};

// A key is ((sample * cells[0] + c0) * cells[1] + c1) * cells[2] + c2. Every axis wraps around
// and has one cell or at least three. A query's neighbours lie in its own and adjacent cells.
struct CellList {
  SortedPoints sources, queries;
  int64_t cells[3];
};

// May stop once the counts add up to more than `limit`, and leave the others as they are.
void count_neighbors(const Balls& balls, const CellList& list, int64_t limit, int64_t* count);

// Writes each row's sources in ascending order, and beside them the optional `query`.
void list_neighbors(const Balls& balls, const CellList& list, const int64_t* ptr, int64_t* source,
                    int64_t* query);

// The nearest simplex ----------------------------------------------------------------------------

constexpr size_t tree_width = 4;

// A hierarchy of boxes whose root is node 0. It has at most as many nodes as simplices.
struct SimplexTree {
  const double* corners;  // [simplices, corners_each, dim]
  double* boxes;          // [nodes, dim + 2, dim, tree_width]: axes, centre and half widths
  int64_t* children;      // [nodes, tree_width]: a node, or ~s for simplex s
  int64_t simplices;
  size_t corners_each, dim;
};

// CPU only. Fills the boxes and children, and sets `nodes` to how many it used.
void build_tree(const SimplexTree& tree, int64_t* nodes);

// CPU only. Each point's nearest simplex, and the barycentric coordinates of the nearest point.
void find_nearest(const SimplexTree& tree, const double* points, int64_t count, int64_t* simplex,
                  double* barycentric);

// A residual MLP that is modulated for each sample -----------------------------------------------

// Layers of one size: [layers, outputs, inputs] and [layers, outputs].
template <class T>
struct LinearStack {
  T *weight, *bias;
};

template <class T>
struct ModulatedMlp {
  const T* x;                                  // [samples, points, inputs]
  const T* film;                               // [samples, depth, 2, channels]: scale and shift
  LinearStack<const T> lift, blocks, project;  // one layer; two for each block; one for each sample
  int64_t samples, points;
  int inputs, channels, depth, outputs;
};

// What one thread writes to. All threads share `x`, and the others are zeros to add to.
template <class T>
struct ModulatedGradients {
  T *x, *film;
  LinearStack<T> lift, blocks, project;
};

// CPU only. `out` is [samples, points, outputs].
template <class T>
void modulated_mlp(const ModulatedMlp<T>& mlp, int parts, T* out);

template <class T>
void modulated_mlp_backward(const ModulatedMlp<T>& mlp, const T* grad_out,
                            const std::vector<ModulatedGradients<T>>& parts);

// Reductions over rows ---------------------------------------------------------------------------

// The message along an edge is its source's row of x.
template <class T>
struct Messages {
  Graph graph;
  const T* x;  // [sources, heads, channels]
  int64_t heads, channels;
};

// out[j, h, c] = sum over row j of weight[e, h] * x[source, h, c]. The weight is optional.
template <class T>
void row_sum(const Messages<T>& messages, const T* weight, T* out);

// out[j, h, c] = max over row j of x[source, h, c], or minus infinity.
template <class T>
void row_max(const Messages<T>& messages, T* out);

// out[e, h] = sum over c of x[source, h, c] * y[j, h, c].
template <class T>
void edge_dot(const Messages<T>& messages, const T* y, T* out);

// The kernel integral ----------------------------------------------------------------------------

// The coefficient of an edge is c = scale[j] * quad_weight[i] * mollifier, inside the ball.
struct Quadrature {
  Graph graph;
  Balls balls;
  const double* quad_weight;  // [sources]
  Mollifier mollifier;
  int64_t sources;

  // The mollifier on an edge whose ends are this far apart; zero outside the ball.
  PYGNO_SHARED Profile profile(double squared_distance) const {
    if (!balls.contains(squared_distance)) return {0, 0};
    return mollifier(squared_distance * balls.inverse_length() * balls.inverse_length());
  }

  // The coefficient of an edge, before scaling.
  PYGNO_SHARED double weight(int64_t source, int64_t query) const {
    return quad_weight[source] * profile(balls.squared_distance(source, query)).value;
  }
};

// The factor that brings a row's total weight to one, or zero if there is none.
PYGNO_SHARED inline double scale_for(double total) {
  return std::fabs(total) < DBL_MIN ? 0 : 1 / total;
}

// A jet is a value with its derivatives in the scaled offset, up to an order of 2: the value, then
// one for each axis a, then one for each pair a <= b. This is the number of those streams.
constexpr int jet_streams(int dim, int order) {
  return 1 + (order > 0 ? dim : 0) + (order > 1 ? dim * (dim + 1) / 2 : 0);
}

// scale[j] = the jet of scale_for(the total weight of row j). Only the CPU has orders above 0.
void normalizing_scale(const Quadrature& quadrature, int order, double* scale);

// How the MLP's output k meets the features f. In the order of KINDS in
// pygno/ops/integral/fused.py.
enum class Contraction {
  scalar,    // out[j, b, c]    = sum of c * k[0] * f[i, b, c]
  diagonal,  // out[j, b, c]    = sum of c * k[c] * f[i, b, c]
  outer,     // out[j, b, h, c] = sum of c * (gelu(k), 1)[h] * f[i, b, c]
};

constexpr int max_layers = 16;

// Layer l is a matrix [width[l] + 1, width[l + 1]] whose last row is the bias.
template <class T>
struct Mlp {
  const T* parameters;  // the matrices, end to end
  int layers;
  int width[max_layers + 1];

  PYGNO_SHARED int64_t start(int layer) const {
    int64_t size = 0;
    for (int l = 0; l < layer; ++l) size += int64_t{width[l] + 1} * width[l + 1];
    return size;
  }
};

template <class T>
Mlp<T> make_mlp(const T* parameters, const std::vector<int>& widths) {
  if (widths.size() > max_layers + 1) throw std::invalid_argument("the MLP has too many layers");
  Mlp<T> mlp{parameters, static_cast<int>(widths.size()) - 1, {}};
  std::copy(widths.begin(), widths.end(), mlp.width);
  return mlp;
}

template <class T>
struct Integral {
  Quadrature quadrature;
  const double* scale;  // [queries, streams]
  Mlp<T> mlp;
  const T* source_term;  // [sources, width[1]], optional, added to the first layer
  const T* query_term;   // [queries, width[1]], likewise
  const T* features;     // [sources, functions, channels]
  int64_t sources, functions, channels;
  Contraction contraction;
  int order;  // above 0, each row of the output is a jet, and the geometry has no gradients
  // Optional, CPU only: [(hidden + 1) * channels, outputs], which takes the moments, an outer
  // contraction's sums, on to out[j, b, outputs].
  const T* mixing;
  int64_t outputs;
};

// Arrays that the backward pass adds to. Those that several rows touch have a leading dimension
// `parts`, so that CPU threads need no atomics and the caller sums them in a fixed order. The GPU
// takes one part, and adds atomically.
template <class T>
struct Gradients {
  int parts;
  T* features;          // [parts, ...], optional
  T* parameters;        // [parts, ...]
  T* source_term;       // [parts, ...], optional
  T* query_term;        // optional
  double* source_pos;   // [parts, ...], optional
  double* query_pos;    // present with source_pos
  double* quad_weight;  // [parts, ...], present with source_pos
  T* mixing;            // [parts, ...], present with the integral's
};

// Adds the integral to `out`, whose first row is graph.begin.
template <class T>
void integrate(const Integral<T>& integral, T* out);

// `grad_out` is laid out like `out`. `mean[j]` is the dot product of their rows, which the
// gradients of the geometry need if the rows are normalised. An outer contraction without mixing
// also adds to `out`.
template <class T>
void integrate_backward(const Integral<T>& integral, const T* grad_out, const double* mean,
                        const Gradients<T>& gradients, T* out);

// Local attention, CPU only ----------------------------------------------------------------------

constexpr int max_terms = 9;

// The sum of c * 2^score over some edges is total * 2^shift, where the shift is a whole number.
template <class T>
struct Normalizer {
  T shift, total;
};

// Independent heads on one graph, which is not consecutive. An edge's position terms are its scaled
// offset and that offset's squared length, or there are none. It has the share p of its row, in
// proportion to c * 2^(query . (key, terms)).
template <class T>
struct Attention {
  Quadrature quadrature;
  const T* query;   // [heads, queries, channels + terms]
  const T* source;  // [heads, sources, 2 * channels]: a key and then a value
  int64_t heads, sources, queries;
  int channels, terms;

  int width() const { return channels + terms; }

  // Where a point's numbers begin in arrays laid out like those above.
  int64_t at_query(int64_t head, int64_t j) const { return (head * queries + j) * width(); }
  int64_t at_source(int64_t head, int64_t i) const { return (head * sources + i) * 2 * channels; }
};

template <class T>
struct Attended {
  T* mean;                    // the sum of p * (value, terms), laid out like the queries
  Normalizer<T>* normalizer;  // [heads, queries]
};

template <class T>
struct AttentionGradients {
  T *query, *source;
  double *source_pos, *query_pos, *quad_weight;  // optional, all or none
};

// The affine maps around attention, whose biases are their last rows.
template <class T>
struct HeadMaps {
  T* source;  // [all heads, inputs + 1, 2 * channels]
  T* query;   // [all heads, inputs + 1, channels + terms]
  T* out;     // [all heads, channels + terms, outputs]
};

// Attention with its maps. The heads come in groups, and only one group's keys and values exist at
// a time.
template <class T>
struct AttentionLayer {
  Quadrature quadrature;
  const T *source_x, *query_x;  // [functions, points, inputs]
  HeadMaps<const T> maps;
  int64_t functions, groups, queries;
  int heads;  // in each group
  int channels, terms, inputs, outputs;
};

// Zeros to add to. As in Gradients, the sources' places and weights come in `parts`.
template <class T>
struct LayerGradients {
  int parts;
  T *source_x, *query_x;
  HeadMaps<T> maps;
  double *source_pos, *query_pos, *quad_weight;  // optional, all or none
};

// Adds to `out`. `kept` must be zero, and is laid out as the backward pass wants it.
template <class T>
void attend_layer(const AttentionLayer<T>& layer, const Attended<T>& kept, T* out);

template <class T>
void attend_layer_backward(const AttentionLayer<T>& layer, const Attended<T>& kept,
                           const T* grad_out, const LayerGradients<T>& gradients);

// Set-up -----------------------------------------------------------------------------------------

// CPU only. Hands over the addresses of torch_parallel_for and torch_get_num_threads.
void use_torch_threads(uintptr_t parallel_for, uintptr_t get_num_threads);

// GPU only. The calling thread's next function runs on this stream, and may use this device memory.
void use_stream(int device, uintptr_t stream, uintptr_t scratch, int64_t scratch_bytes);

// GPU only. Throws with the reason if the kernels cannot run on the device.
void check_device(int device);

// GPU only. The edges in a tile of such an integral; zero if none fits in shared memory.
template <class T>
int largest_tile(int device, const Mlp<T>& mlp, int64_t channels, Contraction contraction);

}  // namespace pygno
