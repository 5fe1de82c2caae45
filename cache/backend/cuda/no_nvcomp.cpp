#include "cache/backend/cuda/gpu_unpacker.h"

namespace brickcache {

bool has_gpu_unpacker() {
  return false;
}

std::unique_ptr<GpuUnpacker> make_gpu_unpacker(const CudaDevice& /*cuda*/, std::uint64_t /*staging_bytes*/) {
  invariant_broken("a build without nvCOMP plans no unpacking on the device");
}

}  // namespace brickcache
