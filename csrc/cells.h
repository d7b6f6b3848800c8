// Where a cell begins in a cell list.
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

}  // namespace pygno
