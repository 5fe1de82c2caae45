// Sends a packed block across the link and decodes its frames on the GPU, with nvCOMP.
//
// nvCOMP is not safe on every damaged stream, so it only ever sees bytes that the daemon packed itself.
#pragma once

#include <memory>

#include "cache/model/memory_plan.h"
#include "cache/model/pack_job.h"
#include "util/cuda/driver.h"

namespace brickcache {

/// One for each lane. Its calls need the device's context to be current.
class GpuUnpacker {
 public:
  GpuUnpacker() = default;
  GpuUnpacker(const GpuUnpacker&) = delete;
  GpuUnpacker& operator=(const GpuUnpacker&) = delete;
  virtual ~GpuUnpacker() = default;

  /// Returns where, once the stream gets there, the staging has the address of each shuffled frame.
  virtual CUdeviceptr start(const std::byte* packed, const PackedSizes& sizes, std::uint64_t plain_bytes,
                            CUdeviceptr staging, CUstream stream) = 0;

  /// After the stream has finished. Throws `device` unless every frame decoded to its full length.
  virtual void check() const = 0;
};

/// False if nvCOMP was missing at the build, or is now. There is then no unpacker to make.
bool has_gpu_unpacker();
std::unique_ptr<GpuUnpacker> make_gpu_unpacker(const CudaDevice& cuda, std::uint64_t staging_bytes);

}  // namespace brickcache
