// Which sources of a cell list lie in the cells around a query's.
#pragma once

#include "kernels.h"

namespace pygno {

// The position of the first point whose key is at least `key`.
PYGNO_SHARED inline int64_t first_at_least(const SortedPoints& points, int64_t key) {
  int64_t first = 0;
  for (int64_t size = points.size; size > 0; size /= 2) {
    first += points.key[first + size / 2] < key ? size - size / 2 : 0;
  }
  return first;
}

// Calls visit(begin, end) on disjoint ranges of list.sources that make up the cell `key` and the
// cells adjacent to it.
template <class Visit>
void for_each_adjacent_range(const CellList& list, int64_t key, Visit visit) {
  int64_t cell[3], reach[3];
  for (int axis = 2; axis >= 0; --axis) {
    cell[axis] = key % list.cells[axis];
    reach[axis] = list.cells[axis] > 1;
    key /= list.cells[axis];
  }
  const auto wrapped = [&](int axis, int64_t c) {
    return c < 0 ? c + list.cells[axis] : c < list.cells[axis] ? c : c - list.cells[axis];
  };
  const int64_t low = wrapped(2, cell[2] - reach[2]), high = wrapped(2, cell[2] + reach[2]) + 1;
  for (int64_t c0 = cell[0] - reach[0]; c0 <= cell[0] + reach[0]; ++c0) {
    for (int64_t c1 = cell[1] - reach[1]; c1 <= cell[1] + reach[1]; ++c1) {
      const int64_t column =
          ((key * list.cells[0] + wrapped(0, c0)) * list.cells[1] + wrapped(1, c1)) * list.cells[2];
      const auto at = [&](int64_t c2) { return first_at_least(list.sources, column + c2); };
      if (low < high) {
        visit(at(low), at(high));
      } else {
        visit(at(0), at(high));
        visit(at(low), at(list.cells[2]));
      }
    }
  }
}

}  // namespace pygno
