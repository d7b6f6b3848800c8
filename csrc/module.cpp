// The entry point of one back end, and its set-up. bindings.cpp is compiled once for all of them.
#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include "kernels.h"

namespace pygno {

void bind_kernels(nanobind::module_& module);

namespace {

#ifdef PYGNO_GPU
template <class T>
bool fits(int device, const std::vector<int>& widths, int64_t channels, int contraction) {
  const auto mlp = make_mlp<T>(nullptr, widths);
  return integral_fits(device, mlp, channels, static_cast<Contraction>(contraction));
}

void bind_setup(nanobind::module_& module) {
  module.def("use_stream", use_stream);
  module.def("check_device", check_device);
  module.def("fits_float32", fits<float>);
  module.def("fits_float64", fits<double>);
}
#else
void bind_setup(nanobind::module_& module) { module.def("use_torch_threads", use_torch_threads); }
#endif

}  // namespace
}  // namespace pygno

// The indirection expands PYGNO_MODULE before NB_MODULE pastes it into names.
#define PYGNO_DEFINE_MODULE(name) \
  NB_MODULE(name, module) {       \
    pygno::bind_kernels(module);  \
    pygno::bind_setup(module);    \
  }

PYGNO_DEFINE_MODULE(PYGNO_MODULE)
