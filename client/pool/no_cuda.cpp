// Takes the place of cuda_pool_view.cpp where there is no CUDA toolkit.
#include "client/pool/pool_view.h"
#include "proto/error.h"

namespace brickcache {

std::unique_ptr<PoolView> map_cuda_pool(const Descriptor& /*pool*/, const DeviceInfo& /*device*/) {
  throw Error(ErrorCode::device,
              "the daemon's slots are on a GPU, but this client was built without the CUDA toolkit");
}

}  // namespace brickcache
