// The radius search. A warp takes a query, and each of its lanes one of the 27 cells around it.
#include "cells.h"
#include "launch.cuh"

namespace pygno {
namespace {

constexpr int64_t exhausted = INT64_MAX;

// The sources of one cell that lie in a query's ball, in ascending order.
class CellScan {
 public:
  __device__ CellScan(const Balls& balls, const CellList& list, int64_t position)
      : balls_(balls), index_(list.sources.index), query_(list.queries.index[position]) {
    int64_t key = list.queries.key[position], rest = key, stride = 1;
    int steps = lane();
    for (int axis = 2; axis >= 0; --axis) {
      const int64_t cells = list.cells[axis];
      if (cells == 1) continue;
      const int64_t cell = rest % cells, moved = cell + steps % 3 - 1;
      key += ((moved < 0 ? cells - 1 : moved == cells ? 0 : moved) - cell) * stride;
      rest /= cells;
      stride *= cells;
      steps /= 3;
    }
    if (steps > 0) return;  // There are more lanes than cells.
    next_ = first_at_least(list.sources, key);
    end_ = first_at_least(list.sources, key + 1);
  }

  __device__ int64_t count() {
    int64_t found = 0;
    while (next_ < end_) found += __popc(test_next());
    return found;
  }

  __device__ int64_t pop() {
    while (hits_ == 0 && next_ < end_) hits_ = test_next();
    if (hits_ == 0) return exhausted;
    const int k = __ffs(hits_) - 1;
    hits_ &= hits_ - 1;
    return index_[tested_ + k];
  }

 private:
  // Tests up to 32 sources. All lanes make their first test together, and it is usually the last.
  __device__ unsigned test_next() {
    unsigned hits = 0;
    tested_ = next_;
    for (int k = 0; k < 32 && next_ < end_; ++k, ++next_) {
      hits |= unsigned{balls_.contains(balls_.squared_distance(index_[next_], query_))} << k;
    }
    return hits;
  }

  const Balls& balls_;
  const int64_t* index_;
  int64_t query_, next_ = 0, end_ = 0, tested_ = 0;
  unsigned hits_ = 0;
};

__global__ void __launch_bounds__(block_threads, 2)
    count_kernel(const Balls balls, const CellList list, unsigned long long limit,
                 unsigned long long* total, int64_t* count) {
  for (int64_t k = grid_thread() / warp_lanes; k < list.queries.size;
       k += grid_threads() / warp_lanes) {
    const int64_t found = fold_lanes(CellScan(balls, list, k).count(), 1, warp_lanes, Plus{});
    int stop = 0;
    if (lane() == 0) {
      count[list.queries.index[k]] = found;
      stop = atomicAdd(total, static_cast<unsigned long long>(found)) > limit;
    }
    if (__shfl_sync(all_lanes, stop, 0)) return;
  }
}

// Merging the cells' ascending lists sorts a row of any length, with no scratch memory.
__global__ void __launch_bounds__(block_threads, 2)
    list_kernel(const Balls balls, const CellList list, const int64_t* ptr, int64_t* source,
                int64_t* query) {
  for (int64_t k = grid_thread() / warp_lanes; k < list.queries.size;
       k += grid_threads() / warp_lanes) {
    const int64_t row = list.queries.index[k], last = ptr[row + 1];
    CellScan cell(balls, list, k);
    int64_t head = cell.pop();
    for (int64_t first = ptr[row]; first < last; first += warp_lanes) {
      const int size = static_cast<int>(lesser<int64_t>(warp_lanes, last - first));
      int64_t kept = 0;
      for (int turn = 0; turn < size; ++turn) {
        const int64_t least =
            fold_lanes(head, 1, warp_lanes, [](int64_t a, int64_t b) { return lesser(a, b); });
        if (lane() == turn) kept = least;
        if (head == least) head = cell.pop();
      }
      if (lane() < size) source[first + lane()] = kept;
      if (lane() < size && query) query[first + lane()] = row;
    }
  }
}

}  // namespace

void count_neighbors(const Balls& balls, const CellList& list, int64_t limit, int64_t* count) {
  auto* total = static_cast<unsigned long long*>(current_stream().scratch);
  fill(total, 1, 0ull);
  launch(count_kernel, blocks_for(list.queries.size * warp_lanes), 0, balls, list,
         static_cast<unsigned long long>(limit), total, count);
}

void list_neighbors(const Balls& balls, const CellList& list, const int64_t* ptr, int64_t* source,
                    int64_t* query) {
  launch(list_kernel, blocks_for(list.queries.size * warp_lanes), 0, balls, list, ptr, source,
         query);
}

}  // namespace pygno
