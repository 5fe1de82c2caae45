// The level of a volume that a command works on.
#pragma once

#include <filesystem>
#include <string>
#include "client/brickcache.h"
#include "proto/sweep.h"

namespace brickcache {

/// VOLUME on the command line.
struct VolumeCall {
  std::string socket;
  VolumeSpec spec;
  std::uint16_t level = 0;
  std::chrono::minutes idle_exit{5};  ///< Of a daemon that has to be started.
};

/// Starts the daemon if none is running, and says so.
Client connect_or_start(const VolumeCall& call);

/// With a progress bar, if the file has to be unpacked.
Volume open_with_progress(const Client& client, const VolumeSpec& spec);

struct OpenLevel {
  explicit OpenLevel(const VolumeCall& call)
      : client(connect_or_start(call)),
        volume(open_with_progress(client, call.spec)),
        index(call.level),
        bricks(volume.bricks(index)) {}

  const LevelInfo& info() const { return volume.info().levels[index]; }
  BrickFormat brick() const { return client.daemon().brick; }
  std::size_t width() const { return width_of(volume.info().type); }
  std::uint64_t brick_bytes() const { return brick().voxels() * width(); }

  std::chrono::milliseconds patience(std::uint64_t brick_count) const {
    return patience_for(info(), brick_count * brick_bytes());
  }

  void refuse_to_replace_source(const std::string& output) const {
    std::error_code absent;
    if (std::filesystem::equivalent(volume.info().spec.path, output, absent)) {
      throw Error(ErrorCode::bad_request, "the output " + output + " is the volume's own file");
    }
  }

  Client client;
  Volume volume;
  std::uint16_t index;
  BrickBox bricks;
};

}  // namespace brickcache
