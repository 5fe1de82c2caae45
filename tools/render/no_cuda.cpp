// Takes the place of cuda_canvas.cpp where there is no CUDA toolkit.
#include "tools/render/canvas.h"

namespace brickcache {

std::unique_ptr<Canvas> make_cuda_canvas(const DeviceInfo& /*device*/) {
  throw Error(ErrorCode::device, "this brickcache was built without the CUDA toolkit");
}

}  // namespace brickcache
