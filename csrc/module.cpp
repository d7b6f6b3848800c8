// The entry point of one back end, and the functions that only it has. bindings.cpp has the rest.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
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

void bind_own(nanobind::module_& module) {
  module.def("use_stream", use_stream);
  module.def("check_device", check_device);
  module.def("fits_float32", fits<float>);
  module.def("fits_float64", fits<double>);
}
#else
template <class T>
void bind_tall(nanobind::module_& module) {
  using Array = const nanobind::ndarray<T, nanobind::c_contig, nanobind::ndim<2> >&;
  static constexpr auto dense = [](Array array) {
    return Dense<T>{array.data(), array.shape_ptr()[0], array.shape_ptr()[1]};
  };
  const auto exact = nanobind::arg().noconvert();
  const nanobind::call_guard<nanobind::gil_scoped_release> unlocked;
  module.def(
      "tall_product",
      [](Array x, Array map, bool add, Array out) {
        tall_product(dense(x), dense(map), add, dense(out));
      },
      exact, exact, exact, exact, unlocked);
  module.def(
      "tall_gradient",
      [](Array x, Array grad, Array sums) { tall_gradient(dense(x), dense(grad), dense(sums)); },
      exact, exact, exact, unlocked);
}

void bind_own(nanobind::module_& module) {
  module.def("use_torch_threads", use_torch_threads);
  bind_tall<float>(module);
  bind_tall<double>(module);
}
#endif

}  // namespace
}  // namespace pygno

// The indirection expands PYGNO_MODULE before NB_MODULE pastes it into names.
#define PYGNO_DEFINE_MODULE(name) \
  NB_MODULE(name, module) {       \
    pygno::bind_kernels(module);  \
    pygno::bind_own(module);      \
  }

PYGNO_DEFINE_MODULE(PYGNO_MODULE)
