// The offset 3D copy that cuts one brick out of a host block and lays it densely in a slot.
#pragma once

#include <cuda.h>

#include <cstddef>

#include "proto/geometry.h"

namespace brickcache {

/// `origin` is the brick's first ghost voxel within the block, and `edge` counts the ghost layer.
inline CUDA_MEMCPY3D brick_copy_3d(const std::byte* block, VoxelCoord block_shape, VoxelCoord origin,
                                   CUdeviceptr slot, std::size_t edge, std::size_t width) {
  CUDA_MEMCPY3D copy{};
  copy.srcMemoryType = CU_MEMORYTYPE_HOST;
  copy.srcHost = block;
  copy.srcPitch = static_cast<std::size_t>(block_shape.x) * width;
  copy.srcHeight = static_cast<std::size_t>(block_shape.y);
  copy.srcXInBytes = static_cast<std::size_t>(origin.x) * width;
  copy.srcY = static_cast<std::size_t>(origin.y);
  copy.srcZ = static_cast<std::size_t>(origin.z);

  copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.dstDevice = slot;
  copy.dstPitch = edge * width;
  copy.dstHeight = edge;

  copy.WidthInBytes = edge * width;
  copy.Height = edge;
  copy.Depth = edge;
  return copy;
}

}  // namespace brickcache
