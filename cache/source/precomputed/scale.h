// One resolution of a Neuroglancer precomputed volume. Its stored axes are the channel, z, y and x.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cache/source/objects/array.h"
#include "cache/source/precomputed/shards.h"

namespace brickcache {

struct PrecomputedScale {
  /// From the whole `info` and one of its scales. What it cannot read, it refuses by name.
  PrecomputedScale(const nlohmann::json& info, const nlohmann::json& scale);

  /// The names of objects that would hold chunks in its middle and round that, with the likeliest first.
  std::vector<std::string> sample_keys(ObjectStore& store) const;

  std::string prefix;
  StoredIndex shape;
  StoredIndex chunk;
  VoxelCoord offset;  ///< The number of the first voxel, as the chunks' names have it.
  std::array<double, kAxes> nanometers{};
  StoredType stored;
  std::string encoding;
  VoxelCoord label_block;
  std::optional<Sharding> sharding;
};

/// `listed` has the keys of all objects that exist, if they are known.
std::unique_ptr<Array> open_scale(std::shared_ptr<ObjectStore> store, PrecomputedScale scale,
                                  const Axes& axes, SharedListing listed);

}  // namespace brickcache
