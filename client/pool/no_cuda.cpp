// Takes the place of the files that need the CUDA toolkit, where there is none.
#include "client/atlas/cuda_atlas.h"
#include "client/pool/pool_view.h"
#include "proto/error.h"

namespace brickcache {
namespace {

[[noreturn]] void no_toolkit() {
  throw Error(ErrorCode::device,
              "the daemon's slots are on a GPU, but this client was built without the CUDA toolkit");
}

}  // namespace

std::unique_ptr<PoolView> map_cuda_pool(const Descriptor& /*pool*/, const DeviceInfo& /*device*/) {
  no_toolkit();
}

std::unique_ptr<CudaAtlas> make_cuda_atlas(const DaemonInfo& /*daemon*/, VoxelType /*type*/,
                                           const AtlasShape& /*shape*/, unsigned /*gl_texture*/) {
  no_toolkit();
}

}  // namespace brickcache
