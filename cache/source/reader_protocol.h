// The tasks that the daemon gives a reader process, and their outcomes.
#pragma once

#include <optional>
#include <vector>

#include "cache/source/source.h"
#include "proto/framing.h"

namespace brickcache {

/// A reader is the daemon's own program, started with this argument and these descriptors.
inline constexpr const char* kReaderArgument = "--reader";
inline constexpr int kReaderSocket = 3;
inline constexpr int kReaderArena = 4;

struct ReaderTask {
  enum class Kind : std::uint8_t {
    open,    ///< Describe the volume as its file is now.
    survey,  ///< List the octree nodes that have written voxels.
    read,    ///< Carry out the steps.
  };

  Kind kind = Kind::open;
  SourceRef source;  ///< Without an identity in an `open`.
  BrickFormat brick{};
  std::vector<TileStep> steps{};
};

struct ReaderOutcome {
  ReadResult result;  ///< Its error stands for a task of any kind.

  std::optional<VolumeInfo> info;
  FileIdentity identity;
  bool may_be_sparse = false;

  std::optional<std::vector<NodeId>> written;
};

Frame encode_task(const ReaderTask& task);
ReaderTask decode_task(Payload payload);

Frame encode_outcome(const ReaderOutcome& outcome);
ReaderOutcome decode_outcome(Payload payload);

}  // namespace brickcache
