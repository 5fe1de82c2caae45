// One volume of one file, as a reader process sees it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cache/policy/work.h"
#include "cache/source/file_identity.h"
#include "proto/volume.h"
#include "proto/voxel_copy.h"

namespace brickcache {

/// Names a volume and the state of its file.
struct SourceRef {
  VolumeSpec spec;
  FileIdentity identity;

  friend bool operator==(const SourceRef&, const SourceRef&) = default;
};

struct LevelSource {
  SourceRef ref;
  VoxelType type;
};

/// Errors from a source do not name its file: the daemon puts that in front.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual const VolumeInfo& info() const = 0;

  /// Fills the tile, which is made of whole chunks, in native byte order. Returns what it could not read.
  virtual std::vector<Damage> read(const VoxelView& tile) = 0;

  /// The same, but leaves the bytes shuffled if that is how the file has them. False if it is not, or if
  /// anything is amiss: `read` then tells.
  virtual bool read_shuffled(const VoxelView& /*tile*/) { return false; }

  /// True if unwritten parts read as zero, and the file is small enough to have many of them.
  virtual bool may_be_sparse() const = 0;

  /// The parts that were ever written, if the file can tell for certain and they are not too many.
  virtual std::optional<std::vector<VoxelBox>> written() = 0;
};

std::unique_ptr<Source> open_hdf5(const VolumeSpec& spec);

}  // namespace brickcache
