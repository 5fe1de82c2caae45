// Takes the place of cuda_baseline.cpp where there is no CUDA toolkit.
#include "proto/error.h"
#include "tools/baseline.h"

namespace brickcache {

std::unique_ptr<Baseline> make_cuda_baseline(const BaselineLayout& /*layout*/, const DeviceInfo& /*device*/) {
  throw Error(ErrorCode::device, "this brickcache was built without the CUDA toolkit");
}

}  // namespace brickcache
