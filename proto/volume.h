// How a volume is named, and what the daemon tells about it.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "geometry.h"

namespace brickcache {

/// The values travel on the wire.
enum class VoxelType : std::uint8_t {
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float32,
  float64
};

struct VoxelTraits {
  std::string_view name;
  char kind;          ///< 'u', 'i' or 'f', as NumPy has it.
  std::size_t width;  ///< Bytes in a voxel.
};

inline constexpr std::array<VoxelTraits, 10> kVoxelTypes{{{"uint8", 'u', 1},
                                                          {"int8", 'i', 1},
                                                          {"uint16", 'u', 2},
                                                          {"int16", 'i', 2},
                                                          {"uint32", 'u', 4},
                                                          {"int32", 'i', 4},
                                                          {"uint64", 'u', 8},
                                                          {"int64", 'i', 8},
                                                          {"float32", 'f', 4},
                                                          {"float64", 'f', 8}}};

constexpr const VoxelTraits& traits_of(VoxelType type) {
  return kVoxelTypes.at(static_cast<std::size_t>(type));
}

constexpr std::size_t width_of(VoxelType type) {
  return traits_of(type).width;
}

/// One 3D array of a file, at one time point and channel.
struct VolumeSpec {
  std::string path;     ///< Of a file or a folder, or a URL.
  std::string array{};  ///< May be empty if the file has one candidate.
  std::string axes{};   ///< A letter of "tczyx" for each stored axis. May be empty for a 3D array.
  std::uint64_t time = 0;
  std::uint64_t channel = 0;
  bool labels = false;  ///< Derived levels take the most frequent value, not the mean.

  // For a file of bare voxels.
  std::vector<std::uint64_t> shape{};     ///< Slowest axis first.
  std::string dtype{};                    ///< As NumPy has it: "uint16", or ">u2" if big-endian.
  std::optional<std::uint64_t> offset{};  ///< Without it, the voxels must be all of the file.

  bool close_gaps = false;  ///< A folder's slices are taken in their order, whatever their numbers.

  friend auto operator<=>(const VolumeSpec&, const VolumeSpec&) = default;
};

bool is_url(std::string_view path);

/// Without the parts of a URL that may be credentials.
std::string shown_path(const std::string& path);

/// From a voxel's z, y, x and 1 to the z, y and x of its centre in the file's world.
using Transform = std::array<std::array<double, kAxes + 1>, kAxes>;

/// How much of the host pool the bricks that are being loaded from one file may hold.
constexpr std::uint64_t level_share(std::uint64_t capacity) {
  return capacity - capacity / 8;
}

struct LevelInfo {
  VoxelCoord shape;
  std::optional<VoxelCoord> chunk{};  ///< Absent where the voxels are stored in one run.
  std::uint64_t chunk_bytes = 0;      ///< Decoded at once, with any other time points and channels in it.

  /// Its voxel i covers level 0 from `offset + i * scale` to `offset + (i + 1) * scale`, along z, y and x.
  std::array<double, kAxes> scale{1, 1, 1};
  std::array<double, kAxes> offset{};
  bool derived = false;  ///< Computed by the daemon when it is first wanted.

  // How this daemon caches the level. Sweeps are fastest block by block.
  std::int64_t block_edge_bricks = 0;
  std::uint64_t gpu_capacity_bricks = 0;
  std::uint64_t host_capacity_bricks = 0;
  std::uint64_t quota_bricks = 0;  ///< How many of its bricks one client may lease at once.

  /// A sweep that finishes each box of this shape before the next has the fewest chunks decoded twice.
  BrickCoord sweep_column = BrickCoord::all(std::int64_t{1} << 32);

  /// Where part of a chunk can be decoded by itself, the shape of such a part.
  std::optional<VoxelCoord> section{};

  VoxelBox box() const { return {{}, shape}; }
  std::optional<VoxelCoord> decoded_at_once() const { return section ? section : chunk; }
};

/// The state of a volume's files that a handle shows. It means the same to every daemon.
struct VolumeVersion {
  std::string fingerprint;    ///< Of the files that an open looks at.
  std::int64_t as_of_ns = 0;  ///< None of the others may be newer.
};

struct MissingValues {
  double first = std::numeric_limits<double>::quiet_NaN();
  double second = std::numeric_limits<double>::quiet_NaN();  ///< NaN if the first is.

  bool contains(double value) const { return value == first || value == second; }
};

/// How a file says that a channel is to be shown.
struct ChannelLook {
  std::string name{};
  std::optional<std::uint32_t> color{};  ///< 0xRRGGBB.
};

struct VolumeInfo {
  VolumeSpec spec;  ///< With the path resolved, and the array and axes filled in.
  VoxelType type = VoxelType::uint8;
  std::uint64_t time_points = 1;
  std::uint64_t channels = 1;
  std::optional<std::array<double, kAxes>>
      spacing;  ///< z, y, x. Absent, or NaN along an axis, if the file does not say.
  std::string spacing_unit;
  std::string codec;              ///< Such as "shuffle+gzip", or "none".
  std::vector<LevelInfo> levels;  ///< Finest first.

  VolumeVersion version;

  std::string format;
  std::vector<std::string> arrays;      ///< The file's candidates, where it had to be searched.
  std::vector<std::string> axis_names;  ///< Of the stored axes, as the file has them.
  std::optional<Transform> transform;
  std::string world;  ///< "RAS" or "LPS" if its x, y and z point to those sides of a body. Otherwise empty.

  std::string note{};  ///< What a user should know to make sense of the voxels, as a sentence. Usually empty.

  /// Voxels are served as they are stored. What they stand for is `stored * value_scale + value_offset`.
  double value_scale = 1;
  double value_offset = 0;
  /// Stored values that mark no data, or NaN. A file may have one for gaps and one for what it never wrote.
  double missing_value = std::numeric_limits<double>::quiet_NaN();
  double other_missing_value = std::numeric_limits<double>::quiet_NaN();

  std::vector<ChannelLook> channel_looks{};  ///< One for each channel, or none.

  MissingValues missing_values() const { return {missing_value, other_missing_value}; }

  /// The spacing, with the shortest known side for those that are not.
  std::array<double, kAxes> voxel_shape() const;
};

/// A quick look at a whole volume, from a sparse sample of its chunks. It is provisional: the values are
/// voxels of level 0, but most do not come from where they stand.
struct Preview {
  VoxelCoord shape;  ///< Its cells divide the volume evenly.
  std::vector<float> values;
};

}  // namespace brickcache
