// The entry point of one back end. It stands apart so that bindings.cpp is compiled only once.
#include <nanobind/nanobind.h>

namespace pygno {
void bind_kernels(nanobind::module_& module);
}

// The indirection expands PYGNO_MODULE before NB_MODULE pastes it into names.
#define PYGNO_DEFINE_MODULE(name) \
  NB_MODULE(name, module) { pygno::bind_kernels(module); }

PYGNO_DEFINE_MODULE(PYGNO_MODULE)
