// The algebra of jets, and those of an edge's coefficient. See jet_streams in kernels.h.
#pragma once

#include <array>

#include "kernels.h"

namespace pygno {

constexpr int max_jet_dim = 3, max_streams = jet_streams(max_jet_dim, 2);

class Jets {
 public:
  using Jet = std::array<double, max_streams>;

  // Stream `result` of something gets a product of the streams `left` and `right`.
  struct Term {
    int result, left, right;
  };

  int streams;
  std::vector<Term> pairs;    // each second derivative, with the first ones along its two axes
  std::vector<Term> leibniz;  // all terms of the product rule, by result

  Jets(int dim, int order) : streams(jet_streams(dim, order)), dim_(dim) {
    if (dim > max_jet_dim) throw std::invalid_argument("jets have at most three axes");
    for (int a = 1, s = dim + 1; order > 1 && a <= dim; ++a) {
      for (int b = a; b <= dim; ++b) pairs.push_back({s++, a, b});
    }
    for (int s = 0; s < streams; ++s) {
      leibniz.push_back({s, 0, s});
      if (s > 0) leibniz.push_back({s, s, 0});
      if (s <= dim) continue;
      const Term pair = pairs[s - dim - 1];
      leibniz.insert(leibniz.end(), {pair, {s, pair.right, pair.left}});
    }
  }

  // The coefficient of an edge inside its ball, times the jet `scale`.
  Jet coefficient(const Quadrature& quadrature, int64_t i, int64_t j, const double* scale) const {
    const Jet weight = weight_of(quadrature, i, j);
    Jet product{};
    for (const auto [s, left, right] : leibniz) product[s] += weight[left] * scale[right];
    return product;
  }

  void normalizing_scale(const Quadrature& quadrature, int64_t row, double* scale) const {
    const Graph& graph = quadrature.graph;
    Jet total{};
    for (int64_t edge = graph.ptr[row]; edge < graph.ptr[row + 1]; ++edge) {
      const Jet weight = weight_of(quadrature, graph.source(row, edge), row);
      for (int s = 0; s < streams; ++s) total[s] += weight[s];
    }
    // The product of the two jets is one, which gives each stream from those before it.
    std::fill_n(scale, streams, 0);
    scale[0] = scale_for(total[0]);
    for (const auto [s, left, right] : leibniz) {
      if (left > 0) scale[s] -= total[left] * scale[0] * scale[right];
    }
  }

 private:
  Jet weight_of(const Quadrature& quadrature, int64_t i, int64_t j) const {
    const Balls& balls = quadrature.balls;
    const double squared = balls.squared_distance(i, j), inverse = balls.inverse_length();
    if (!balls.contains(squared)) return {};
    double curvature, rise[1 + max_jet_dim];  // of q along each axis
    const Profile profile = quadrature.mollifier(squared * inverse * inverse, &curvature);
    Jet weight{profile.value};
    for (int a = 1; a <= dim_; ++a) {
      rise[a] = 2 * balls.offset(i, j, a - 1) * inverse;
      weight[a] = profile.slope * rise[a];
    }
    for (const auto [s, a, b] : pairs) {
      weight[s] = curvature * rise[a] * rise[b] + (a == b ? 2 * profile.slope : 0);
    }
    for (double& stream : weight) stream *= quadrature.quad_weight[i];
    return weight;
  }

  int dim_;
};

}  // namespace pygno
