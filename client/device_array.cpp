#include "client/device_array.h"

#include "client/link/daemon_link.h"
#include "client/volume_state.h"

namespace brickcache {
namespace {

const GpuPoolView& gpu_pool_of(DaemonLink& link) {
  if (const auto* pool = dynamic_cast<const GpuPoolView*>(&link.pool())) return *pool;
  throw Error(ErrorCode::device,
              "a GPU array needs a daemon on a GPU, and this one keeps its slots in host memory");
}

}  // namespace

DeviceArray::DeviceArray(const Volume& volume, const Patches& patches)
    : DeviceArray(volume, volume.bytes_of(patches), [&](void* out, CudaStream stream) {
        volume.read_to_device(patches, out, volume.bytes_of(patches), stream);
      }) {}

DeviceArray::DeviceArray(const Volume& volume, std::size_t bytes,
                         const std::function<void(void*, CudaStream)>& fill)
    : link_(volume.state_->link), bytes_(bytes) {
  const GpuPoolView& pool = gpu_pool_of(*link_);
  memory_ = pool.allocate_result(std::max<std::size_t>(bytes_, 1));
  fill(memory_.get(), pool.result_stream());
  filled_ = pool.fence(pool.result_stream());
}

int DeviceArray::ordinal_of(const Volume& volume) {
  return gpu_pool_of(*volume.state_->link).ordinal();
}

void DeviceArray::copy_to_host(std::span<std::byte> out) const {
  invariant(out.size() == bytes_, "an array is copied whole");
  const PoolView& pool = link_->pool();
  if (!pool.drain()) throw Error(ErrorCode::device, "earlier work on the GPU has failed");
  pool.copy_to_host(memory_.get(), out);
}

}  // namespace brickcache
