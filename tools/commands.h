// The subcommands of `brickcache`. Each throws on failure.
#pragma once

#include <cstdint>
#include <string>

#include "client/brickcache.h"
#include "proto/byte_size.h"
#include "tools/region.h"

namespace brickcache {

/// VOLUME on the command line.
struct VolumeCall {
  std::string socket;
  VolumeSpec spec;
  std::uint16_t level = 0;
};

struct OpenLevel {
  explicit OpenLevel(const VolumeCall& call)
      : client(call.socket),
        volume(client.open(call.spec)),
        index(call.level),
        bricks(volume.bricks(index)) {}

  const LevelInfo& info() const { return volume.info().levels[index]; }
  BrickFormat brick() const { return client.daemon().brick; }
  std::size_t width() const { return width_of(volume.info().type); }
  std::uint64_t brick_bytes() const { return brick().voxels() * width(); }

  Client client;
  Volume volume;
  std::uint16_t index;
  BrickBox bricks;
};

struct BenchCall {
  std::string device = "auto";
  std::uint64_t volume_bytes = 4 * kGiB;
  int rounds = 5;
  std::string folder;
  bool json = false;
};

void run_info(const VolumeCall& call, bool json);
void run_read(const VolumeCall& call, const Region& region, const std::string& output);
void run_brick(const VolumeCall& call, BrickCoord at, const std::string& output);
void run_preload(const VolumeCall& call, const Region& region, Target target);
void run_stats(const std::string& socket, bool json, bool watch);
void run_generate(VoxelCoord shape, const std::string& output);
void run_bench(const BenchCall& call);

}  // namespace brickcache
