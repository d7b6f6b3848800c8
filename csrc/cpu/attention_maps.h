// The maps of a group of heads, rearranged for the bundles of bundle.h.
#pragma once

#include <numeric>

#include "affine.h"
#include "kernels.h"

namespace pygno {

// As many heads as one broadcast of 128 bits serves.
template <class T>
constexpr int max_bundle = 16 / sizeof(T);

// A source's row holds the keys and then the values of each bundle, both in whole vectors.
template <class T>
struct Bundling {
  int heads, half, stride;  // in a bundle, and the lengths of its keys and of the row

  explicit Bundling(const AttentionLayer<T>& layer)
      : heads(std::gcd(layer.heads, max_bundle<T>)),
        half(padded<T>(layer.channels * heads)),
        stride(layer.heads / heads * 2 * half) {}
};

// A group's three matrices, or their gradients, with all its heads side by side. They start at
// zero.
template <class T>
class BundledMaps {
 public:
  const Bundling<T> bundling;

  explicit BundledMaps(const AttentionLayer<T>& layer)
      : bundling(layer),
        layer_(layer),
        source_(int64_t{layer.inputs + 1} * bundling.stride),
        query_(int64_t{layer.inputs + 1} * layer.heads * (layer.channels + layer.terms)),
        out_(int64_t{layer.outputs} * layer.heads * (layer.channels + layer.terms)) {}

  BundledMaps(const AttentionLayer<T>& layer, int64_t group) : BundledMaps(layer) {
    pair_with(layer.maps, group, [](T& own, const T& given) { own = given; });
  }

  HeadMaps<T> view() { return {source_.data(), query_.data(), out_.data()}; }

  // Adds to the group's heads in `maps`, and starts again at zero.
  void move_into(const HeadMaps<T>& maps, int64_t group) {
    pair_with(maps, group, [](T& own, T& given) { given += std::exchange(own, T{0}); });
  }

 private:
  // Calls task(a number here, the same number in `maps`) for each.
  template <class Given, class Task>
  void pair_with(const HeadMaps<Given>& maps, int64_t group, Task task) {
    const int64_t channels = layer_.channels, width = channels + layer_.terms;
    const int64_t depth = layer_.inputs + 1, outputs = layer_.outputs, step = bundling.heads;
    const auto pair = [&](T* own, int64_t stride, Given* given, int64_t size) {
      for (int64_t k = 0; k < size; ++k) task(own[k * stride], given[k]);
    };
    for (int h = 0; h < layer_.heads; ++h) {
      const int64_t head = group * layer_.heads + h, bundle = h / step, lane = h % step;
      const int64_t key = bundle * 2 * bundling.half + lane, query = bundle * step * width + lane;
      for (int64_t i = 0; i < depth; ++i) {
        T* keys = &source_[i * bundling.stride + key];
        Given* given = maps.source + (head * depth + i) * 2 * channels;
        pair(keys, step, given, channels);
        pair(keys + bundling.half, step, given + channels, channels);
        pair(&query_[i * layer_.heads * width + query], step,
             maps.query + (head * depth + i) * width, width);
      }
      for (int64_t k = 0; k < width; ++k) {
        pair(&out_[(query + k * step) * outputs], 1, maps.out + (head * width + k) * outputs,
             outputs);
      }
    }
  }

  const AttentionLayer<T>& layer_;
  std::vector<T> source_, query_, out_;
};

template <class T>
struct GroupMaps {
  int64_t group;
  Bundling<T> bundling;
  Affine<T> source, query, out;

  GroupMaps(const AttentionLayer<T>& layer, int64_t group)
      : GroupMaps(layer, group, BundledMaps<T>(layer, group),
                  layer.heads * (layer.channels + layer.terms)) {}

 private:
  GroupMaps(const AttentionLayer<T>& layer, int64_t group, BundledMaps<T> maps, int width)
      : group(group),
        bundling(layer),
        source(maps.view().source, layer.inputs, bundling.stride, true),
        query(maps.view().query, layer.inputs, width, true),
        out(maps.view().out, width, layer.outputs, false) {}
};

}  // namespace pygno
