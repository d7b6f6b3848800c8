// The nearest of many simplices, through a hierarchy of oriented boxes.
#include <atomic>
#include <span>

#include "oriented_box.h"
#include "threads.h"

namespace pygno {
namespace {

// The boxes of a node's children, side by side so that one vector instruction serves all.
template <size_t D>
struct Boxes {
  using Lanes = std::array<double, tree_width>;
  Lanes axes[D][D], center[D], half_width[D];

  void set(size_t lane, const OrientedBox<D>& box) {
    for (size_t i = 0; i < D; ++i) {
      for (size_t j = 0; j < D; ++j) axes[i][j][lane] = box.axes[i][j];
      center[i][lane] = box.center[i];
      half_width[i][lane] = box.half_width[i];
    }
  }

  Lanes squared_distances(const Point<D>& point) const {
    using Vector = double __attribute__((vector_size(sizeof(Lanes)), aligned(8), may_alias));
    const auto vector = [](const Lanes& lanes) { return reinterpret_cast<const Vector*>(&lanes); };
    Vector sum{};
    for (size_t i = 0; i < D; ++i) {
      Vector along{};
      for (size_t j = 0; j < D; ++j) along += *vector(axes[i][j]) * (point[j] - *vector(center[j]));
      const Vector beyond = (along < 0 ? -along : along) - *vector(half_width[i]);
      sum += beyond > 0 ? beyond * beyond : 0;
    }
    return {sum[0], sum[1], sum[2], sum[3]};
  }
};

template <size_t D, size_t K>
class Builder {
 public:
  explicit Builder(const SimplexTree& tree) : tree_(tree), simplices_(tree.simplices) {
    for (int64_t s = 0; s < tree.simplices; ++s) {
      simplices_[s].number = s;
      for (size_t k = 0; k < K; ++k) {
        std::copy_n(tree.corners + (s * K + k) * D, D, simplices_[s].corners[k].begin());
      }
    }
  }

  int64_t build() {
    add_node(enclose(simplices_), 0);
    return nodes_;
  }

 private:
  struct Simplex {
    std::array<Point<D>, K> corners;
    int64_t number;
    double key;
  };

  struct Group {
    std::span<Simplex> simplices;
    OrientedBox<D> box;
  };

  static Group enclose(std::span<Simplex> simplices) {
    return {simplices, fit_box(simplices[0].corners[0], [&](auto visit) {
              for (const Simplex& simplex : simplices) {
                for (const Point<D>& corner : simplex.corners) visit(corner.data());
              }
            })};
  }

  // Reorders the group and gives the size of its first part. Halving the space parts a small body
  // from its far field in a few steps. Halving the count, deep down, bounds the depth.
  static size_t split(const Group& group, int depth) {
    const auto& [simplices, box] = group;
    const Point<D>& axis = box.longest_axis();
    for (Simplex& simplex : simplices) {
      simplex.key = 0;
      for (const Point<D>& corner : simplex.corners) {
        simplex.key += dot(difference(corner.data(), box.center), axis);
      }
    }
    const auto first = simplices.begin(), last = simplices.end();
    if (depth < 32 && simplices.size() > tree_width * tree_width) {
      const auto second = std::partition(first, last, [](auto& s) { return s.key < 0; });
      if (second != first && second != last) return second - first;
    }
    // A multiple of the width leaves few nodes part empty.
    const size_t half = (simplices.size() / 2 + tree_width - 1) / tree_width * tree_width;
    std::nth_element(first, first + half, last, [](auto& a, auto& b) { return a.key < b.key; });
    return half;
  }

  int64_t add_node(const Group& whole, int depth) {
    std::array<Group, tree_width> groups{whole};
    size_t count = 1;
    if (whole.simplices.size() <= tree_width) {
      count = whole.simplices.size();
      for (size_t i = 0; i < count; ++i) groups[i] = enclose(whole.simplices.subspan(i, 1));
    }
    for (; count < tree_width; ++count) {
      Group& largest = *std::max_element(groups.begin(), groups.end(), [](auto& a, auto& b) {
        return a.simplices.size() < b.simplices.size();
      });
      const auto simplices = largest.simplices;
      if (simplices.size() <= tree_width) break;
      const size_t first = split(largest, depth);
      largest = enclose(simplices.first(first));
      groups[count] = enclose(simplices.subspan(first));
    }
    const int64_t node = nodes_++;
    for (size_t lane = 0; lane < tree_width; ++lane) {
      auto& [simplices, box] = groups[lane];
      if (simplices.empty()) box.half_width.fill(-INFINITY);  // infinitely far from every point
      reinterpret_cast<Boxes<D>*>(tree_.boxes)[node].set(lane, box);
      int64_t& child = tree_.children[node * tree_width + lane];
      child = simplices.size() == 1 ? ~simplices[0].number : 0;
      if (simplices.size() > 1) child = add_node(groups[lane], depth + 1);
    }
    return node;
  }

  const SimplexTree& tree_;
  std::vector<Simplex> simplices_;
  int64_t nodes_ = 0;
};

template <size_t D, size_t K>
struct Search {
  const SimplexTree& tree;
  Point<D> point;
  int64_t simplex = 0;
  NearestPoint<K> best{};

  // Takes the children from near to far, for as long as one may hold a nearer point.
  void visit_node(int64_t node) {
    auto bounds = reinterpret_cast<const Boxes<D>*>(tree.boxes)[node].squared_distances(point);
    while (true) {
      const int left = bounds[1] < bounds[0], right = 2 + (bounds[3] < bounds[2]);
      const int lane = left + (bounds[right] < bounds[left]) * (right - left);
      if (!(bounds[lane] < best.squared_distance)) return;
      bounds[lane] = INFINITY;
      const int64_t child = tree.children[node * tree_width + lane];
      child < 0 ? visit_simplex(~child) : visit_node(child);
    }
  }

  void visit_simplex(int64_t number) {
    std::array<Point<D>, K> corners;
    for (size_t k = 0; k < K; ++k)
      corners[k] = difference(tree.corners + (number * K + k) * D, point);
    const auto found = nearest_to_origin(corners);
    if (found.squared_distance < best.squared_distance) {
      best = found;
      simplex = number;
    }
  }
};

// Calls task.operator()<D, K>() with the tree's dimension and number of corners.
template <size_t D = 1, size_t K = 1, class Task>
void with_shape(const SimplexTree& tree, Task task) {
  if constexpr (D > 3 || K > 4) {
    throw std::invalid_argument("a simplex has at most 4 corners, in at most 3 dimensions");
  } else if (tree.dim != D) {
    with_shape<D + 1, K>(tree, task);
  } else if (tree.corners_each != K) {
    with_shape<D, K + 1>(tree, task);
  } else {
    task.template operator()<D, K>();
  }
}

}  // namespace

void build_tree(const SimplexTree& tree, int64_t* nodes) {
  with_shape(tree, [&]<size_t D, size_t K> { *nodes = Builder<D, K>(tree).build(); });
}

void find_nearest(const SimplexTree& tree, const double* points, int64_t count, int64_t* simplex,
                  double* barycentric) {
  // Threads take chunks as they come free, because points differ greatly in cost.
  constexpr int64_t chunk = 256;
  std::atomic<int64_t> next = 0;
  with_shape(tree, [&]<size_t D, size_t K> {
    parallel(threads_for(count, chunk), [&](int64_t) {
      for (int64_t first; (first = next.fetch_add(chunk)) < count;) {
        for (int64_t i = first; i < std::min(first + chunk, count); ++i) {
          Search<D, K> search{tree, {}};
          std::copy_n(points + i * D, D, search.point.begin());
          search.visit_node(0);
          simplex[i] = search.simplex;
          std::copy_n(std::begin(search.best.barycentric), K, barycentric + i * K);
        }
      }
    });
  });
}

}  // namespace pygno
