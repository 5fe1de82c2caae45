// A 3D texture that a kernel fills from the daemon's slots.
#pragma once

#include <memory>

#include "client/atlas/atlas_shape.h"

namespace brickcache {

class CudaAtlas {
 public:
  /// The longest side of a 3D array on every GPU that the kernels run on.
  static constexpr std::int64_t kLongestSide = 16384;

  CudaAtlas() = default;
  CudaAtlas(const CudaAtlas&) = delete;
  CudaAtlas& operator=(const CudaAtlas&) = delete;
  virtual ~CudaAtlas() = default;

  /// `pool` is the address of the slots.
  virtual void fill(std::span<const Placed> bricks, const void* pool, CudaStream stream) = 0;

  /// Gives kernels its textures.
  virtual void describe(shading::Tables& tables) const = 0;

  /// For a caller that has no stream.
  virtual CudaStream own_stream() const = 0;
};

/// With a `gl_texture`, it fills that one of the current OpenGL context, and has none of its own.
std::unique_ptr<CudaAtlas> make_cuda_atlas(const DaemonInfo& daemon, VoxelType type, const AtlasShape& shape,
                                           unsigned gl_texture = 0);

}  // namespace brickcache
