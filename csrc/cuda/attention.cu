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
  T temperature;
  Attended<T> out;
  Attended<T> carries;  // laid out like `out`, but as [shares - 1, functions, heads]

  __device__ int64_t heads() const { return attention.functions * attention.heads; }

  __device__ Attended<T> place(const Attended<T>& array, int64_t at) const {
    return {array.values + at * attention.channels, array.terms + at * attention.terms,
            array.normalizer ? array.normalizer + at : nullptr};
  }

  // Calls task(row, edges, carried) for each run of this warp's share, which is the start of
  // `edges`. It is `carried` if the row began in an earlier share.
  template <class Task>
  __device__ void for_each_run(Task task) const {
    const int64_t share = grid_thread() / warp_lanes;
    shares.for_each_run(share, [&](int64_t row, Span edges) {
      const bool carried = edges.first > shares.graph.ptr[row];
      for (; edges.first < edges.last; edges.first += warp_lanes) task(row, edges, carried);
    });
  }

  // Calls task(k, at, first) for the k-th of all functions' heads, with its place among the
  // queries' vectors and the place of source 0 among the sources' numbers.
  template <class Task>
  __device__ void for_each_head(int64_t row, Task task) const {
    for (int64_t function = 0, k = 0; function < attention.functions; ++function) {
      for (int64_t head = 0; head < attention.heads; ++head, ++k) {
        task(k, attention.at_query(function, row, head),
             attention.at_source(function, 0, head) * attention.channels);
      }
    }
  }

  __device__ T score(const Run<T>& run, int64_t at, int64_t first) const {
    const T natural = run.dot(attention.query + at * attention.channels, attention.key + first,
                              temperature, attention.slope + at * attention.terms);
    // Rounded here, and not as a part of whatever sum follows.
    return std::fma(natural, static_cast<T>(log2_e), T{0});
  }
};

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    forward_kernel(const __grid_constant__ Job<T> job) {
  const int64_t carry = (grid_thread() / warp_lanes - 1) * job.heads();
  job.for_each_run([&](int64_t row, Span edges, bool carried) {
    const Run<T> run(job.attention, job.lanes, row, edges, false);
    job.for_each_head(row, [&](int64_t k, int64_t at, int64_t first) {
      const Attended<T> to = carried ? job.place(job.carries, carry + k) : job.place(job.out, at);
      const T score = job.score(run, at, first);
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
      run.gather(share, job.attention.value + first,
                 [&](int c, T sum) { to.values[c] = kept * to.values[c] + added * sum; });
      run.gather_terms(share,
                       [&](int t, T sum) { to.terms[t] = kept * to.terms[t] + added * sum; });
    });
  });
}

// Merges the pieces of the rows that several shares worked on. A thread takes one head of a row.
template <class T>
__global__ void merge_carries_kernel(const __grid_constant__ Job<T> job) {
  const Attention<T>& attention = job.attention;
  const int64_t heads = job.heads();
  for (int64_t k = grid_thread(); k < (job.shares.count - 1) * heads; k += grid_threads()) {
    const auto [row, pieces] = job.shares.continuation(k / heads + 1);
    const int64_t function = k % heads / attention.heads, head = k % attention.heads;
    const Attended<T> to = job.place(job.out, attention.at_query(function, row, head));
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Attended<T> from = job.place(job.carries, k + piece * heads);
      const Merger<T> merger = merge(*to.normalizer, *from.normalizer);
      const T kept = merger.kept, added = merger.added * from.normalizer->total;
      *to.normalizer = merger.normalizer;
      for (int c = 0; c < attention.channels; ++c) {
        to.values[c] = kept * to.values[c] + added * from.values[c];
      }
      for (int t = 0; t < attention.terms; ++t) {
        to.terms[t] = kept * to.terms[t] + added * from.terms[t];
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    backward_kernel(const __grid_constant__ Job<T> job, const __grid_constant__ Attended<T> grads,
                    const __grid_constant__ AttentionGradients<T> gradients) {
  const Attention<T>& attention = job.attention;
  const int channels = attention.channels, terms = attention.terms;
  const bool geometry = gradients.source_pos;
  const Own<T> term_delta{terms};
  job.for_each_run([&](int64_t row, Span edges, bool) {
    const Run<T> run(attention, job.lanes, row, edges, geometry);
    double sensitivity = 0;
    for (int t = 0; t < terms; ++t) term_delta[t] = 0;
    job.for_each_head(row, [&](int64_t, int64_t at, int64_t first) {
      const Attended<T> out = job.place(job.out, at), grad = job.place(grads, at);
      const Normalizer<T> normalizer = *out.normalizer;
      if (normalizer.total == 0) return;
      T mean = lane() < terms ? grad.terms[lane()] * out.terms[lane()] : 0;
      for (int c = lane(); c < channels; c += warp_lanes) mean += grad.values[c] * out.values[c];
      const T score = job.score(run, at, first);
      const T excess =
          run.dot(grad.values, attention.value + first, 1, grad.terms) - warp_sum(mean);
      const T share = run.exponential(score, normalizer.shift) / normalizer.total;
      const T delta = share * excess;
      run.gather(delta * job.temperature, attention.key + first,
                 [&](int c, T sum) { atomicAdd(gradients.query + at * channels + c, sum); });
      run.gather_terms(delta,
                       [&](int t, T sum) { atomicAdd(gradients.slope + at * terms + t, sum); });
      run.scatter(delta * job.temperature, attention.query + at * channels, gradients.key + first);
      run.scatter(share, grad.values, gradients.value + first);
      if (!geometry) return;
      sensitivity += excess * share_per_weight(score, run.coefficient.mantissa,
                                               run.coefficient.exponent, normalizer);
      for (int t = 0; t < terms; ++t) {
        term_delta[t] += delta * attention.slope[at * terms + t] + share * grad.terms[t];
      }
    });
    if (!geometry || !run.counts) return;
    const auto offset_delta = [&](int axis) {
      return terms ? term_delta[axis] + 2 * run.term[axis] * term_delta[terms - 1] : 0;
    };
    pull_back_edge(attention.quadrature, run.source, row, run.profile, sensitivity, 1, offset_delta,
                   gradients, [](double* to, double value) { atomicAdd(to, value); });
  });
}

template <class T>
Job<T> make_job(const Attention<T>& attention, const Shares& shares, const Attended<T>& out) {
  const T temperature = static_cast<T>(1 / std::sqrt(attention.channels));
  return {attention, shares, lanes_for(attention.channels), temperature, out, {}};
}

}  // namespace

template <class T>
void attend(const Attention<T>& attention, const Attended<T>& out) {
  const int64_t heads = attention.functions * attention.heads;
  const auto scratch =
      RowOutput<T>::make(attention.quadrature.graph, device_warps(), warp_grain, nullptr,
                         heads * (attention.channels + attention.terms + 2));
  const int64_t shares = scratch.shares.count, carries = (shares - 1) * heads;
  Job<T> job = make_job(attention, scratch.shares, out);
  T* terms = scratch.carries + carries * attention.channels;
  job.carries = {scratch.carries, terms,
                 reinterpret_cast<Normalizer<T>*>(terms + carries * attention.terms)};
  fill(scratch.carries, (shares - 1) * scratch.width, T{0});
  launch(forward_kernel<T>, ceil_div<int64_t>(shares, block_warps),
         attention.terms * block_threads * sizeof(T), job);
  launch(merge_carries_kernel<T>, blocks_for(carries), 0, job);
}

template <class T>
void attend_backward(const Attention<T>& attention, const Attended<T>& out, const Attended<T>& grad,
                     const AttentionGradients<T>& gradients) {
  const Shares shares{attention.quadrature.graph, device_warps(), warp_grain};
  launch(backward_kernel<T>, shares.count / block_warps,
         2 * attention.terms * block_threads * sizeof(T), make_job(attention, shares, out), grad,
         gradients);
}

template void attend(const Attention<float>&, const Attended<float>&);
template void attend(const Attention<double>&, const Attended<double>&);
template void attend_backward(const Attention<float>&, const Attended<float>&,
                              const Attended<float>&, const AttentionGradients<float>&);
template void attend_backward(const Attention<double>&, const Attended<double>&,
                              const Attended<double>&, const AttentionGradients<double>&);

}  // namespace pygno
