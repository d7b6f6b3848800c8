#include "kernels.h"
#include "launch.cuh"

namespace pygno {
namespace {

thread_local Stream stream;

}  // namespace

const Stream& current_stream() { return stream; }

void use_stream(int device, uintptr_t handle, uintptr_t scratch, int64_t scratch_bytes) {
  stream = {device, handle, reinterpret_cast<void*>(scratch), scratch_bytes};
}

// Asking about any kernel fails if the driver is too old or there is no code for the device.
void check_device(int device) { resident_blocks(fill_kernel<float>, device, block_threads, 0); }

}  // namespace pygno
