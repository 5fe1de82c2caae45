// The tasks that the daemon gives a reader process, and their outcomes.
#pragma once

#include <optional>
#include <vector>

#include "cache/model/derive_job.h"
#include "cache/model/read_job.h"
#include "cache/source/source.h"
#include "proto/framing.h"

namespace brickcache {

/// A reader is the daemon's own program, started with this argument, the cache folder and its size, the room
/// to decode in, the daemon's process id and the number of readers, and with these descriptors.
inline constexpr const char* kReaderArgument = "--reader";
inline constexpr int kReaderSocket = 3;
inline constexpr int kReaderArena = 4;

inline constexpr int kReaderOutOfMemory = 12;  ///< An exit status.

/// Enough to read or build a derived level without opening the file.
struct DerivedLevel {
  int index = 0;
  VoxelType type = VoxelType::uint8;
  VoxelCoord shape;
  VoxelCoord finer_shape;
  VoxelCoord factor;
  MissingValues missing;
};

struct ReaderTask {
  enum class Kind : std::uint8_t {
    open,     ///< Describe the volume as its file is now.
    list,     ///< Name the arrays of the file.
    recheck,  ///< Fail with `changed` unless the `used` files are as they were.
    survey,   ///< List the octree nodes that have written voxels.
    preview,  ///< Sample the volume.
    read,     ///< Carry out the steps, from the file or from the derived level.
    derive,   ///< Look for `chunk` or, with inputs, build it.
    listing,  ///< Take this `listing` for the next task. It has no outcome.
  };

  Kind kind = Kind::open;
  SourceRef source;  ///< With no fingerprint in an `open`.
  BrickFormat brick{};
  std::optional<DerivedLevel> derived{};
  std::vector<TileStep> steps{};
  BrickCoord chunk{};
  std::vector<DeriveInput> inputs{};
  std::uint16_t level = 0;       ///< Among the stored ones.
  std::int64_t as_of_ns = 0;     ///< See `Files::go_lazy`.
  std::vector<UsedFile> used{};  ///< In a `read`, the witnesses.
  ArenaSpan workspace{};
  std::string listing{};
};

struct ReaderOutcome {
  ReadResult result;  ///< Its error stands for a task of any kind.

  std::optional<VolumeInfo> info;
  std::vector<std::string> arrays;
  Fingerprint fingerprint;
  std::string listing;  ///< See `Listing`.
  bool lazy = false;
  std::int64_t as_of_ns = 0;
  std::vector<std::uint16_t> sparse_levels;
  std::vector<UsedFile> used;
  bool by_content = false;
  std::vector<std::string> to_watch;  ///< See `MemoryFiles`.
  std::vector<FileIdentity> files;    ///< For a caller with other mounts.

  /// The task goes on, with `bytes_left` of a gzip stream to unpack.
  bool unfinished = false;
  std::uint64_t bytes_left = 0;

  std::optional<std::vector<NodeId>> written;
  Preview preview;

  bool stored = false;
};

Frame encode_task(const ReaderTask& task);
ReaderTask decode_task(Payload payload);

Frame encode_outcome(const ReaderOutcome& outcome);
ReaderOutcome decode_outcome(Payload payload);

}  // namespace brickcache
