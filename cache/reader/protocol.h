// The tasks that the daemon gives a reader process, and their outcomes.
#pragma once

#include <optional>
#include <variant>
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
  /// Describe the volume as its files are now.
  struct Open {};

  /// Name the arrays of the file.
  struct List {};

  /// Fail with `changed` unless these files are as they were.
  struct Recheck {
    std::vector<UsedFile> files;
  };

  /// List the octree nodes that have written voxels.
  struct Survey {};

  /// Make the preview.
  struct Sample {};

  /// From the file, or from the derived level.
  struct Read {
    std::vector<TileStep> steps;
    ArenaSpan workspace{};
    std::optional<PackAs> pack{};

    // Of the level, so that packed tiles need no file.
    VoxelType type = VoxelType::uint8;
    VoxelCoord shape{};
  };

  /// Look for the brick's entry or, with inputs, build it.
  struct Derive {
    BrickCoord brick;
    std::vector<DeriveInput> inputs;
  };

  /// Take this `Listing` for the next task. It has no outcome.
  struct Adopt {
    std::string listing;
  };

  using Order = std::variant<Open, List, Recheck, Survey, Sample, Read, Derive, Adopt>;

  Order order;
  SourceRef source{};  ///< With no fingerprint in an `Open`.
  BrickFormat brick{};
  std::optional<DerivedLevel> derived{};
  std::uint16_t level = 0;    ///< Among the stored ones.
  std::int64_t as_of_ns = 0;  ///< See `Files::go_lazy`.
  std::vector<UsedFile> witnesses{};
};

struct ReaderOutcome {
  struct Failed {
    SharedError error;
    bool crashed = false;
  };

  struct Described {
    VolumeInfo info;
    Fingerprint fingerprint{};
    std::int64_t as_of_ns = 0;
    bool by_content = false;
    bool lazy = false;
    std::string listing{};  ///< See `Listing`.
    std::vector<std::uint16_t> sparse_levels{};
    std::vector<std::string> to_watch{};        ///< See `MemoryFiles`.
    std::vector<std::uint32_t> stream_bytes{};  ///< For each level.
  };

  struct Listed {
    std::vector<std::string> arrays;
  };

  struct Done {};

  struct Surveyed {
    std::optional<std::vector<NodeId>> written;
  };

  using Steps = std::vector<StepResult>;

  struct Derived {
    bool stored = false;
  };

  /// The task goes on, with so much of a gzip stream to unpack.
  struct Unfinished {
    std::uint64_t bytes_left = 0;
  };

  /// Each of the first seven answers the order in the same place.
  std::variant<Described, Listed, Done, Surveyed, Preview, Steps, Derived, Unfinished, Failed> body;
  std::vector<UsedFile> used{};
  std::vector<FileIdentity> files{};  ///< For a caller with other mounts.

  static ReaderOutcome failure(const Error& error, bool crashed = false) {
    return {Failed{std::make_shared<Error>(error), crashed}};
  }

  SharedError error() const {
    const auto* failed = std::get_if<Failed>(&body);
    return failed != nullptr ? failed->error : nullptr;
  }
};

Frame encode_task(const ReaderTask& task);
ReaderTask decode_task(Payload payload);

Frame encode_outcome(const ReaderOutcome& outcome);
ReaderOutcome decode_outcome(Payload payload);

}  // namespace brickcache
