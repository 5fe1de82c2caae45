// Takes the place of cuda_backend.cpp where there is no CUDA toolkit.
#include "cache/backend/backend.h"
#include "proto/error.h"

namespace brickcache {

std::unique_ptr<Device> open_cuda_device(int ordinal) {
  describe_cuda_device(ordinal);
  return nullptr;
}

DeviceInfo describe_cuda_device(int /*ordinal*/) {
  throw Error(ErrorCode::device, "this brickcached was built without the CUDA toolkit");
}

}  // namespace brickcache
