// What an OME-Zarr image's metadata says of its axes, and of where its levels lie.
#pragma once

#include <nlohmann/json.hpp>

#include "cache/source/placement.h"

namespace brickcache {

class OmeImage {
 public:
  /// From the attributes that hold "multiscales". Throws `unsupported` for a version that it does not know.
  explicit OmeImage(const nlohmann::json& ome);

  std::vector<std::string> level_paths() const;

  /// With each one's step, and the centre of its first voxel.
  std::vector<AxisMeaning> axes(std::size_t level, std::size_t rank) const;

  /// Sets the level's scale and offset against the finest. `letters` are those of `Axes`.
  void place(LevelInfo& level, std::size_t index, const LevelInfo& finest, const std::string& letters) const;

 private:
  nlohmann::json steps_of(std::size_t level) const;
  nlohmann::json named_axes(std::size_t rank) const;

  nlohmann::json image_;
};

/// They only say how to show it, so whatever is wrong with them is passed over.
std::vector<ChannelLook> omero_looks(const nlohmann::json& ome);

/// OME-Zarr 0.5 cannot say that an image is turned or mirrored. So `brickcache.predict` notes its whole
/// transform beside that.
void apply_own_transform(VolumeInfo& info, const nlohmann::json& attributes);

}  // namespace brickcache
