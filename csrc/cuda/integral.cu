// The kernel integral. Each block takes a share of the edges through shared memory, a tile at a
// time. Nothing outlives a tile: the backward pass computes it again.
#include "chain_rule.h"
#include "contractions.cuh"
#include "mlp.cuh"

namespace pygno {
namespace {

template <class T>
struct Job {
  Integral<T> integral;
  Layout layout;
  RowOutput<T> output;
};

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    forward_kernel(const __grid_constant__ Job<T> job) {
  const Integral<T>& integral = job.integral;
  const Span share = job.output.shares[blockIdx.x];
  if (share.first == share.last) return;
  Tile<T> tile(integral, job.layout, share);
  load_mlp(tile, integral, job.layout.edges);
  while (tile.advance()) {
    mlp_forward<false>(tile, integral);
    for (int64_t function = 0; function < integral.functions; ++function) {
      contract(tile, integral, function, job.output, share.first);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    backward_kernel(const __grid_constant__ Job<T> job, const T* grad_out, const double* mean,
                    const __grid_constant__ Gradients<T> gradients) {
  const Integral<T>& integral = job.integral;
  const Span share = job.output.shares[blockIdx.x];
  if (share.first == share.last) return;
  Tile<T> tile(integral, job.layout, share);
  load_mlp(tile, integral, job.layout.edges);
  while (tile.advance()) {
    mlp_forward<true>(tile, integral);
    if (integral.contraction == Contraction::outer) {
      outer_backward(tile, integral, grad_out, gradients, job.output, share.first);
    } else {
      channelwise_backward(tile, integral, grad_out, gradients.features);
    }
    mlp_backward(tile, integral, gradients);
    // A thread reads only the edge that it will load next, so no barrier has to follow.
    const int e = threadIdx.x;
    if (gradients.source_pos && e < tile.size && tile.inside()[e]) {
      add_geometry_gradients(integral, tile.source()[e], tile.query()[e], tile.profile()[e],
                             tile.sensitivity()[e], tile.deltas(0)[e], mean, gradients,
                             [](double* to, double value) { atomicAdd(to, value); });
    }
  }
  add_parameter_gradients(tile, integral.mlp, gradients.parameters);
}

// Fills the device with blocks, and then adds up the rows that they split, if there is an output.
template <class T, class Kernel, class... Args>
void run(Kernel kernel, bool backward, const Integral<T>& integral, T* out, const Args&... args) {
  if (integral.order > 0) throw std::invalid_argument("the GPU has no jets");
  if (integral.functions == 0) return;
  const int device = current_stream().device;
  const Layout layout = plan_layout(integral.mlp, integral.channels, integral.contraction, backward,
                                    shared_memory_limit(device));
  if (layout.edges == 0) throw std::invalid_argument("the kernel is too wide for shared memory");
  const int64_t moments =
      integral.contraction == Contraction::outer ? integral.mlp.width[integral.mlp.layers] + 1 : 1;
  const int64_t width = out ? integral.functions * moments * integral.channels : 0;
  const int blocks =
      multiprocessors(device) * resident_blocks(kernel, device, block_threads, layout.bytes);
  const auto output =
      RowOutput<T>::make(integral.quadrature.graph, blocks, layout.edges, out, width);
  fill(output.carries, (output.shares.count - 1) * width, T{0});
  launch(kernel, output.shares.count, layout.bytes, Job<T>{integral, layout, output}, args...);
  add_carries(output, Plus{});
}

}  // namespace

template <class T>
int largest_tile(int device, const Mlp<T>& mlp, int64_t channels, Contraction contraction) {
  const int limit = shared_memory_limit(device);
  return std::min(plan_layout(mlp, channels, contraction, false, limit).edges,
                  plan_layout(mlp, channels, contraction, true, limit).edges);
}

template <class T>
void integrate(const Integral<T>& integral, T* out) {
  run(forward_kernel<T>, false, integral, out);
}

template <class T>
void integrate_backward(const Integral<T>& integral, const T* grad_out, const double* mean,
                        const Gradients<T>& gradients, T* out) {
  run(backward_kernel<T>, true, integral, out, grad_out, mean, gradients);
}

template int largest_tile(int, const Mlp<float>&, int64_t, Contraction);
template int largest_tile(int, const Mlp<double>&, int64_t, Contraction);
template void integrate(const Integral<float>&, float*);
template void integrate(const Integral<double>&, double*);
template void integrate_backward(const Integral<float>&, const float*, const double*,
                                 const Gradients<float>&, float*);
template void integrate_backward(const Integral<double>&, const double*, const double*,
                                 const Gradients<double>&, double*);

}  // namespace pygno
