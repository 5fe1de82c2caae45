// One volume of one file, as a reader process sees it. Errors from here do not name the file that the user
// named: the daemon puts that in front.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/codec/tile_packer.h"
#include "cache/model/read_job.h"
#include "cache/model/stored_type.h"
#include "cache/store/files.h"
#include "proto/volume.h"
#include "util/voxels/copy.h"

namespace brickcache {

/// The voxels of one stored level.
class Array {
 public:
  Array() = default;
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  virtual ~Array() = default;

  /// Fills the tile, which is made of whole chunks or sections, in native byte order. Returns what it could
  /// not read.
  virtual std::vector<Damage> read(const VoxelView& tile) = 0;

  /// The same, but leaves the bytes shuffled if that is how the file has them. False if it is not, or if
  /// anything is amiss: `read` then tells.
  virtual bool read_shuffled(const VoxelView& /*tile*/) { return false; }

  /// Gives the packer the tile's chunks as they are stored. If that is false or throws, `read` must do.
  virtual bool hand_over(const VoxelBox& /*tile*/, TilePacker& /*packer*/) { return false; }

  /// These tiles are about to be read.
  virtual void prepare(std::span<const VoxelBox> /*tiles*/) {}

  /// True if unwritten parts read as zero, and there may be many of them.
  virtual bool may_be_sparse() const { return false; }

  /// The parts that were ever written, if the file can tell for certain and they are not too many.
  virtual std::optional<std::vector<VoxelBox>> written() { return std::nullopt; }

  StoredType stored;
  LevelInfo level;
  std::string codec = "none";
  std::uint64_t stream_bytes = 0;  ///< As a `Level`'s.
};

struct Source {
  /// Finest first, after setting the array's `level.scale` and `level.offset`.
  void add_level(std::unique_ptr<Array> array);

  VolumeInfo info;
  std::vector<std::unique_ptr<Array>> levels;
  bool holds_labels = false;  ///< The file says so, and a mean of them would be another label.
};

/// What a format is opened with. The files and the scratch outlive the source.
struct Opening {
  const VolumeSpec& spec;
  Files& files;
  Scratch& scratch;

  /// Hears the names of the arrays before one is chosen, or an empty one before a stream is unpacked.
  std::function<void(const std::vector<std::string>&)> found = [](const auto& /*names*/) {};
  Caller caller{};
  std::function<void()> before_libhdf5 = [] {};
};

/// Starts the libraries, which would otherwise hold up the first open.
void prepare_formats();

/// The one name under which a file is opened: without links, unless it is a link among the other slices of
/// its series. A path that leads nowhere stays as it is.
std::string resolved_path(const std::string& path);

/// Finds the format, by content where it has a signature.
Source open_source(const Opening& opening);

}  // namespace brickcache
