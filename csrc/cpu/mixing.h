// The last layer of a full kernel, on the moments of a few rows while those are in the cache.
#pragma once

#include <optional>

#include "affine.h"
#include "contractions.h"

namespace pygno {

// Stands between the contraction and the output, and passes all on if the integral has no mixing.
template <class T>
class Mixing {
 public:
  Mixing(const Integral<T>& integral, int streams)
      : outputs_(integral.outputs),
        size_(sums_size(integral)),
        per_turn_(streams * integral.functions),
        turns_(std::max<int64_t>(1, group_rows / std::max(1, per_turn_))),
        first_row_(integral.quadrature.graph.begin) {
    if (integral.mixing) map_.emplace(integral.mixing, size_, outputs_, false);
  }

  // Calls add(some turns, moments), which adds to the moments.
  template <class Add>
  void forward(Turns turns, T* out, Add add) const {
    if (!map_) return add(turns, out);
    RowTile<T> result(outputs_, turns_ * per_turn_);
    for_each_group(turns, [&](Turns group, int rows, auto row, View<T> moments) {
      add(group, moments.data);
      map_->apply(moments, rows, result.view());
      result.add_into(out, rows, row);
    });
  }

  // Calls add(some turns, the gradient of the moments, moments).
  template <class Add>
  void backward(Turns turns, const T* grad_out, T* out, T* grad_mixing, Add add) const {
    if (!map_) return add(turns, grad_out, out);
    RowTile<T> grad(outputs_, turns_ * per_turn_);
    Matrix<T> grad_moments(turns_ * per_turn_, size_);
    for_each_group(turns, [&](Turns group, int rows, auto row, View<T> moments) {
      grad.gather(grad_out, rows, row);
      map_->pull_back(grad.view(), rows, grad_moments.view());
      add(group, grad_moments[0], moments.data);
      map_->add_gradient(moments, grad.view(), rows, grad_mixing);
    });
  }

 private:
  static constexpr int group_rows = 24;

  // Calls task(some turns, their rows, the function from those to the output's rows, zeros).
  template <class Task>
  void for_each_group(Turns turns, Task task) const {
    Matrix<T> moments(turns_ * per_turn_, size_);
    for (size_t first = 0; first < turns.size(); first += turns_) {
      const Turns group = turns.subspan(first, std::min<size_t>(turns_, turns.size() - first));
      const int rows = static_cast<int>(group.size()) * per_turn_;
      const auto row = [&](int r) {
        return (group[r / per_turn_].row - first_row_) * per_turn_ + r % per_turn_;
      };
      std::fill(moments[0], moments[rows], T{0});
      task(group, rows, row, moments.view());
    }
  }

  const int outputs_, size_, per_turn_, turns_;  // A turn has a row for each stream and function.
  const int64_t first_row_;
  std::optional<Affine<T>> map_;
};

}  // namespace pygno
