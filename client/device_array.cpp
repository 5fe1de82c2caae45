#include "client/device_array.h"

#include "client/daemon_link.h"
#include "client/volume_state.h"

namespace brickcache {

DeviceArray::DeviceArray(const Volume& volume, const Patches& patches)
    : link_(volume.state_->link), bytes_(volume.bytes_of(patches)) {
  if (link_->daemon().device.backend != BackendKind::cuda) {
    throw Error(ErrorCode::device,
                "a GPU array needs a daemon on a GPU, and this one keeps its slots in host memory");
  }
  const PoolView& pool = link_->pool();
  memory_ = pool.allocate_result(std::max<std::size_t>(bytes_, 1));
  volume.read_to_device(patches, memory_.get(), bytes_, pool.result_stream());
  filled_ = pool.fence(pool.result_stream());
}

int DeviceArray::ordinal_of(const Volume& volume) {
  return volume.state_->link->pool().ordinal();
}

void DeviceArray::copy_to_host(std::span<std::byte> out) const {
  invariant(out.size() == bytes_, "an array is copied whole");
  const PoolView& pool = link_->pool();
  if (!pool.drain()) throw Error(ErrorCode::device, "earlier work on the GPU has failed");
  pool.copy_to_host(memory_.get(), out);
}

}  // namespace brickcache
