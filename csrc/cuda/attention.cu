// Local attention with an online softmax. Each warp takes a share of the edges, 32 at a time. The
// backward pass computes the scores again.
#include "chain_rule.h"
#include "run.cuh"

namespace pygno {
namespace {

template <class T>
struct Job {
  Attention<T> attention;
  Shares shares;
  int lanes;
  Attended<T> out;
  Attended<T> carries;  // like `out`, but [shares - 1, heads]

  __device__ Attended<T> result(int64_t head, int64_t row) const {
    return {out.mean + attention.at_query(head, row),
            out.normalizer + head * attention.queries + row};
  }

  __device__ Attended<T> carry(int64_t head, int64_t share) const {
    const int64_t at = (share - 1) * attention.heads + head;
    return {carries.mean + at * attention.width(), carries.normalizer + at};
  }

  // Calls task(run, row, carried) for each run of this warp's share. It is `carried` if the row
  // began in an earlier share.
  template <class Task>
  __device__ void for_each_run(bool keep_weightless, Task task) const {
    shares.for_each_run(grid_thread() / warp_lanes, [&](int64_t row, Span edges) {
      const bool carried = edges.first > shares.graph.ptr[row];
      for (; edges.first < edges.last; edges.first += warp_lanes) {
        task(Run<T>(attention, lanes, row, edges, keep_weightless), row, carried);
      }
    });
  }
};

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    forward_kernel(const __grid_constant__ Job<T> job) {
  const Attention<T>& attention = job.attention;
  job.for_each_run(false, [&](const Run<T>& run, int64_t row, bool carried) {
    for (int64_t head = 0; head < attention.heads; ++head) {
      const Attended<T> to =
          carried ? job.carry(head, grid_thread() / warp_lanes) : job.result(head, row);
      const T* keys = attention.source + attention.at_source(head, 0);
      const T score = run.dot(attention.query + attention.at_query(head, row), keys);
      const T shift =
          shift_for(fold_lanes(score + run.coefficient.exponent, 1, warp_lanes, Larger{}));
      const T share = run.exponential(score, shift), total = warp_sum(share);
      Merger<T> merger{};
      if (lane() == 0) {
        merger = merge(*to.normalizer, {shift, total});
        *to.normalizer = merger.normalizer;
      }
      const T kept = __shfl_sync(all_lanes, merger.kept, 0);
      const T added = __shfl_sync(all_lanes, merger.added, 0);
      run.gather(share, keys + attention.channels,
                 [&](int c, T sum) { to.mean[c] = kept * to.mean[c] + added * sum; });
    }
  });
}

// Merges the pieces of the rows that several shares worked on. A thread takes one head of a row.
template <class T>
__global__ void merge_carries_kernel(const __grid_constant__ Job<T> job) {
  const int64_t heads = job.attention.heads;
  for (int64_t k = grid_thread(); k < (job.shares.count - 1) * heads; k += grid_threads()) {
    const int64_t share = k / heads + 1, head = k % heads;
    const auto [row, pieces] = job.shares.continuation(share);
    const Attended<T> to = job.result(head, row);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Attended<T> from = job.carry(head, share + piece);
      const Merger<T> merger = merge(*to.normalizer, *from.normalizer);
      *to.normalizer = merger.normalizer;
      for (int c = 0; c < job.attention.width(); ++c) {
        to.mean[c] =
            merger.kept * to.mean[c] + merger.added * from.normalizer->total * from.mean[c];
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    backward_kernel(const __grid_constant__ Job<T> job, const T* grad_mean,
                    const __grid_constant__ AttentionGradients<T> gradients) {
  const Attention<T>& attention = job.attention;
  const int channels = attention.channels, terms = attention.terms;
  const bool geometry = gradients.source_pos;
  const Own<T> term_delta{terms};
  job.for_each_run(geometry, [&](const Run<T>& run, int64_t row, bool) {
    double sensitivity = 0;
    for (int k = 0; k < terms; ++k) term_delta[k] = 0;
    for (int64_t head = 0; head < attention.heads; ++head) {
      const Attended<T> out = job.result(head, row);
      const Normalizer<T> normalizer = *out.normalizer;
      if (normalizer.total == 0) continue;
      const int64_t at = attention.at_query(head, row), first = attention.at_source(head, 0);
      const T *query = attention.query + at, *grad = grad_mean + at,
              *keys = attention.source + first;
      T average = 0;
      for (int c = lane(); c < attention.width(); c += warp_lanes) average += grad[c] * out.mean[c];
      average = warp_sum(average);
      const T score = run.dot(query, keys), excess = run.dot(grad, keys + channels) - average;
      const T share = run.exponential(score, normalizer.shift) / normalizer.total;
      const T delta = static_cast<T>(ln_2) * share * excess;
      run.gather(delta, keys, [&](int c, T sum) { atomicAdd(gradients.query + at + c, sum); });
      run.scatter(delta, query, gradients.source + first);
      run.scatter(share, grad, gradients.source + first + channels);
      if (!geometry) continue;
      sensitivity += excess * share_per_weight(score, run.coefficient.mantissa,
                                               run.coefficient.exponent, normalizer);
      for (int k = 0; k < terms; ++k) {
        term_delta[k] += delta * query[channels + k] + share * grad[channels + k];
      }
    }
    if (!geometry || !run.counts) return;
    const auto offset_delta = [&](int axis) {
      return terms ? term_delta[axis] + 2 * run.term[axis] * term_delta[terms - 1] : 0;
    };
    pull_back_edge(attention.quadrature, run.source, row, run.profile, sensitivity, 1, offset_delta,
                   gradients, [](double* to, double value) { atomicAdd(to, value); });
  });
}

}  // namespace

template <class T>
void attend(const Attention<T>& attention, const Attended<T>& out) {
  const auto scratch = RowOutput<T>::make(attention.quadrature.graph, device_warps(), warp_grain,
                                          nullptr, attention.heads * (attention.width() + 2));
  const int64_t shares = scratch.shares.count, carries = (shares - 1) * attention.heads;
  auto* normalizers =
      reinterpret_cast<Normalizer<T>*>(scratch.carries + carries * attention.width());
  const Job<T> job{attention,
                   scratch.shares,
                   lanes_for(attention.channels),
                   out,
                   {scratch.carries, normalizers}};
  fill(scratch.carries, (shares - 1) * scratch.width, T{0});
  launch(forward_kernel<T>, ceil_div<int64_t>(shares, block_warps),
         attention.terms * block_threads * sizeof(T), job);
  launch(merge_carries_kernel<T>, blocks_for(carries), 0, job);
}

template <class T>
void attend_backward(const Attention<T>& attention, const Attended<T>& out, const T* grad_mean,
                     const AttentionGradients<T>& gradients) {
  const Shares shares{attention.quadrature.graph, device_warps(), warp_grain};
  const Job<T> job{attention, shares, lanes_for(attention.channels), out, {}};
  launch(backward_kernel<T>, shares.count / block_warps,
         2 * attention.terms * block_threads * sizeof(T), job, grad_mean, gradients);
}

template void attend(const Attention<float>&, const Attended<float>&);
template void attend(const Attention<double>&, const Attended<double>&);
template void attend_backward(const Attention<float>&, const Attended<float>&, const float*,
                              const AttentionGradients<float>&);
template void attend_backward(const Attention<double>&, const Attended<double>&, const double*,
                              const AttentionGradients<double>&);

}  // namespace pygno
