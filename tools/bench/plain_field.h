// A uint16 volume that is all on the GPU, behind the interface of a view: the benchmark's baselines.
#pragma once

#include "client/device_view.h"

namespace brickcache {

template <class Sampler>
struct WholeField {
  struct Brick : Sampler {
    BRICKCACHE_INLINE static bool empty() { return false; }
    BRICKCACHE_INLINE static int level() { return 0; }
    BRICKCACHE_INLINE static ValueRange range() { return {-INFINITY, INFINITY}; }
    BRICKCACHE_INLINE static float exit(Float3 /*origin*/, Float3 /*direction*/) { return INFINITY; }
  };

  BRICKCACHE_INLINE static float footprint_of(int level) { return level == 0 ? 0 : INFINITY; }
  BRICKCACHE_INLINE static int level_for(float /*footprint*/) { return 0; }

  template <class Voxel, Where kWhere>
  BRICKCACHE_INLINE Brick find(Float3 /*position*/, int /*level*/) const {
    return {sampler};
  }

  Sampler sampler;
  Float3 shape;
  Float3 spacing;
  const DeviceView::Level* levels;
};

struct ArraySampler {
  BRICKCACHE_INLINE float nearest(Float3 position) const {
    return lattice.nearest(voxels, centred(position));
  }
  BRICKCACHE_INLINE float trilinear(Float3 position) const {
    return lattice.trilinear(voxels, centred(position));
  }
  BRICKCACHE_INLINE Float3 gradient(Float3 position) const {
    return lattice.gradient(voxels, centred(position));
  }
  BRICKCACHE_INLINE static Float3 centred(Float3 position) { return position - Float3{0.5F, 0.5F, 0.5F}; }

  const std::uint16_t* voxels;
  Lattice<int> lattice;
};

struct TextureSampler {
#ifdef __CUDACC__
  BRICKCACHE_INLINE float trilinear(Float3 p) const {
#ifdef __CUDA_ARCH__
    return 65535 * tex3D<float>(texture, p.x, p.y, p.z);
#else
    return p.x;
#endif
  }
  BRICKCACHE_INLINE float nearest(Float3 p) const {
    return trilinear({floorf(p.x) + 0.5F, floorf(p.y) + 0.5F, floorf(p.z) + 0.5F});
  }
  BRICKCACHE_INLINE Float3 gradient(Float3 p) const {
    const auto across = [&](Float3 half) { return trilinear(p + half) - trilinear(p - half); };
    return {across({0.5F, 0, 0}), across({0, 0.5F, 0}), across({0, 0, 0.5F})};
  }
#endif

  unsigned long long texture;
};

}  // namespace brickcache
