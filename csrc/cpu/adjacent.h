// Which sources of a cell list lie in the cells around a query's.
#pragma once

#include "cells.h"

namespace pygno {

// Cells come in ascending order, so each range is sought from where its like was for the last.
class AdjacentRanges {
 public:
  explicit AdjacentRanges(const CellList& list) : list_(list) {}

  // Calls visit(begin, end) on disjoint ranges of list.sources that make up the cell `key` and the
  // cells adjacent to it.
  template <class Visit>
  void for_each(int64_t key, Visit visit) {
    const int64_t* cells = list_.cells;
    int64_t cell[3], reach[3], *hint = hints_;
    for (int axis = 2; axis >= 0; --axis) {
      cell[axis] = key % cells[axis];
      reach[axis] = cells[axis] > 1;
      key /= cells[axis];
    }
    const auto wrapped = [&](int axis, int64_t c) {
      return c < 0 ? c + cells[axis] : c < cells[axis] ? c : c - cells[axis];
    };
    const int64_t low = wrapped(2, cell[2] - reach[2]), high = wrapped(2, cell[2] + reach[2]) + 1;
    for (int64_t c0 = cell[0] - reach[0]; c0 <= cell[0] + reach[0]; ++c0) {
      for (int64_t c1 = cell[1] - reach[1]; c1 <= cell[1] + reach[1]; ++c1, ++hint) {
        const int64_t column =
            ((key * cells[0] + wrapped(0, c0)) * cells[1] + wrapped(1, c1)) * cells[2];
        const int64_t begin = *hint = seek(column + (low < high ? low : 0), *hint);
        const int64_t end = seek(column + high, begin);
        visit(begin, end);
        if (low >= high) visit(seek(column + low, end), seek(column + cells[2], end));
      }
    }
  }

 private:
  // first_at_least, which is quick if the answer lies a little after `hint`.
  int64_t seek(int64_t key, int64_t hint) const {
    const SortedPoints& all = list_.sources;
    if (hint > 0 && all.key[hint - 1] >= key) hint = 0;
    int64_t step = 32;
    for (; hint + step < all.size && all.key[hint + step] < key; step *= 2) hint += step;
    return hint + first_at_least({all.key + hint, nullptr, std::min(step, all.size - hint)}, key);
  }

  const CellList& list_;
  int64_t hints_[9] = {};
};

}  // namespace pygno
