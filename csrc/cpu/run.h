// Up to 64 edges of one query, for attention. Whatever is known of each edge lies along the lanes.
#pragma once

#include "ball.h"
#include "layout.h"
#include "recent.h"
#include "softmax.h"

namespace pygno {

constexpr int run_edges = 64;

template <class T, int Size>
struct alignas(vector_bytes) Aligned {
  T at[Size] = {};
  T& operator[](int k) { return at[k]; }
  const T& operator[](int k) const { return at[k]; }
  Vec<T> from(int k) const { return load(at + k); }
};

template <class T>
class Run {
 public:
  int size = 0;
  const int64_t* source = nullptr;
  int64_t slot[run_edges], start[run_edges];  // `start` is where its keys and values begin
  Aligned<T, run_edges> mantissa, exponent, term[max_terms];

  Run(const Layout& layout, int terms, int64_t stride)
      : layout_(layout), terms_(terms), stride_(stride), recent_(sizeof(T) * stride) {}

  // Takes the next edges off the turn, and says whether there were any. Those without weight, and
  // those that fill the last vector, get a zero mantissa and read the data of one that counts.
  bool advance(Turn& turn, bool read_weightless) {
    while (turn.first < turn.last) {
      size = static_cast<int>(std::min<int64_t>(run_edges, turn.last - turn.first));
      const int edges = padded<T>(size);
      source = layout_.quadrature.graph.index + turn.first;
      take_slots(edges);
      turn.first += size;
      double squared[run_edges];
      with_dim(layout_.quadrature.balls, [&](auto dim) { measure<dim>(turn.row, edges, squared); });
      weigh(edges, squared);

      int weightless = 0;
      for (int e = 0; e < edges; ++e) weightless += mantissa[e] == 0;
      if (weightless == edges - size || pass_over(edges, squared, read_weightless)) return true;
    }
    return false;
  }

  // Asks for what a coming turn will read of its sources, in `keys` and the optional `grads`.
  [[gnu::always_inline]] void fetch(const Turn& turn, const T* keys, const T* grads) {
    const Quadrature& quadrature = layout_.quadrature;
    const int64_t* sources = quadrature.graph.index + turn.first;
    for (const int64_t i : recent_.unseen(sources, turn.last - turn.first)) {
      const int64_t own = layout_.slot_of(i);
      prefetch(quadrature.balls.source_pos + own * quadrature.balls.dim, 1);
      prefetch(keys + own * stride_, stride_);
      if (grads) prefetch(grads + own * stride_, stride_);
    }
  }

 private:
  void take_slots(int edges) {
    const int count = size;
    const int64_t *given = source, stride = stride_;
    layout_.slots_of(given, count, slot);
    std::fill(slot + count, slot + edges, slot[count - 1]);
    for (int e = 0; e < edges; ++e) start[e] = slot[e] * stride;
  }

  // Points the edges that do not count at one that does, and says whether there is one.
  bool pass_over(int edges, const double* squared, bool read_weightless) {
    const auto counts = [&](int e) {
      return read_weightless ? e < size && layout_.quadrature.balls.contains(squared[e])
                             : mantissa[e] != 0;
    };
    int first = 0;
    while (first < size && !counts(first)) ++first;
    if (first == size) return false;
    for (int e = 0; e < edges; ++e) start[e] = start[counts(e) ? e : first];
    return true;
  }

  // The position terms and the squared distances.
  template <int Dim>
  void measure(int64_t row, int edges, double* squared) {
    const Balls balls = layout_.quadrature.balls;
    const int dim = Dim ? Dim : balls.dim, step = terms_ > 0;
    const double scale = balls.inverse_length(), limit = balls.radius * balls.radius;
    const auto put = [&](int k, int e, Vec<double> value) {
      for (int lane = 0; lane < lanes<double>; ++lane)
        term[k * step][e + lane] = static_cast<T>(value[lane]);
    };
    Vec<double> largest{};
    for (int e = 0; e < edges; e += lanes<double>) {
      Vec<double> sum{};
      for (int axis = 0; axis < dim; ++axis) {
        const Vec<double> offset = each_lane<double>([&](int k) {
                                     return Dim ? balls.source_pos[slot[e + k] * Dim + axis]
                                                : balls.offset(slot[e + k], row, axis);
                                   }) -
                                   (Dim ? balls.query_pos[row * Dim + axis] : 0);
        sum += offset * offset;
        put(axis, e, offset * scale);
      }
      put(dim, e, sum * scale * scale);
      store(squared + e, sum);
      largest = larger(sum, largest);
    }
    bool near_edge = false;
    for (int lane = 0; lane < lanes<double>; ++lane)
      near_edge |= largest[lane] > surely_inside * limit;
    // There the rounding of the sum decides, so it must be the one that all back ends use.
    for (int e = 0; near_edge && e < size; ++e) {
      if (squared[e] > surely_inside * limit) squared[e] = balls.squared_distance(slot[e], row);
    }
    std::fill(squared + size, squared + edges, INFINITY);
  }

  void weigh(int edges, const double* squared) {
    double weight[run_edges];
    const Quadrature quadrature = layout_.quadrature;
    for (int e = 0; e < edges; ++e) {
      const double own = quadrature.quad_weight[slot[e]];
      weight[e] = quadrature.balls.contains(squared[e]) ? own : 0;
    }
    if (quadrature.mollifier.kind != Mollifier::none) {
      for (int e = 0; e < size; ++e) weight[e] *= quadrature.profile(squared[e]).value;
    }
    for (int e = 0; e < edges; ++e) {
      const auto coefficient = Coefficient<T>::of(weight[e]);
      mantissa[e] = coefficient.mantissa;
      exponent[e] = coefficient.exponent;
    }
  }

  const Layout& layout_;
  const int terms_;
  const int64_t stride_;
  Recent recent_;
};

}  // namespace pygno
