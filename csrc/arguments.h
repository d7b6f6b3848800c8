// Turns tensors into the structs of kernels.h.
#pragma once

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

inline Graph unpack(const GraphArgs& args) {
  const auto& [ptr, index, consecutive] = args;
  return {ptr.data(), index.data(), consecutive, 0, extent(ptr, 0) - 1};
}

using BallsArgs = std::tuple<Array<double>, Array<double>, Optional<double>, double>;

inline Balls unpack(const BallsArgs& args) {
  const auto& [source, query, period, radius] = args;
  return {source.data(), query.data(), data(period), static_cast<int>(source.shape(1)), radius};
}

using QuadratureArgs = std::tuple<GraphArgs, BallsArgs, Array<double>, int, Optional<double>>;

inline Quadrature unpack(const QuadratureArgs& args) {
  const auto& [graph, balls, quad_weight, kind, table] = args;
  return {unpack(graph),
          unpack(balls),
          quad_weight.data(),
          {static_cast<Mollifier::Kind>(kind), data(table)},
          extent(quad_weight, 0)};
}

template <class T>
using AttendedArgs = std::tuple<Array<T>, Array<T>>;

template <class T>
Attended<T> unpack(const AttendedArgs<T>& args) {
  const auto& [mean, normalizer] = args;
  return {mean.data(), reinterpret_cast<Normalizer<T>*>(normalizer.data())};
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

}  // namespace
}  // namespace pygno
