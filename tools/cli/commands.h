// The subcommands of `brickcache`. Each throws on failure.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "client/brickcache.h"
#include "proto/byte_size.h"
#include "proto/sweep.h"
#include "tools/common/region.h"
#include "tools/render/look.h"

namespace brickcache {

/// VOLUME on the command line.
struct VolumeCall {
  std::string socket;
  VolumeSpec spec;
  std::uint16_t level = 0;
};

/// With a progress bar, if the file has to be unpacked.
Volume open_with_progress(const Client& client, const VolumeSpec& spec);

struct OpenLevel {
  explicit OpenLevel(const VolumeCall& call)
      : client(call.socket),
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

struct BenchCall {
  std::string device = "auto";
  std::uint64_t volume_bytes = 0;  ///< 0 for the default, which depends on the back end.
  int rounds = 5;
  std::string folder = std::filesystem::temp_directory_path();
  std::string python = "python3";  ///< Runs the peers. Empty to leave them out.
  bool on_gpu = false;             ///< What `device` came to.
  std::vector<std::string> only;   ///< Empty for all parts.
  bool json = false;
};

struct SoakCall {
  std::string device = "auto";
  int seconds = 600;
  std::size_t clients = 64;
  std::string folder = std::filesystem::temp_directory_path();
};

struct RenderCall {
  Look look;
  int orbit = 0;
  std::string output;
  bool json = false;
};

void run_info(const VolumeCall& call, bool json);
void run_read(const VolumeCall& call, const Region& region, const std::string& output);
void run_brick(const VolumeCall& call, BrickCoord at, const std::string& output);
/// `volumes_so_far` counts this one, and those of its size that the same command loaded before.
void run_preload(const VolumeCall& call, const Region& region, Target target, std::size_t volumes_so_far);
void run_derive(const VolumeCall& call);
/// A picture for each time point, of its channels blended.
void run_render(const std::vector<std::vector<VolumeCall>>& times, const RenderCall& call);
void run_stats(const std::string& socket, bool json, bool watch);
void run_generate(VoxelCoord shape, const std::string& output);
/// An empty path stands for everything.
void run_evict(const std::string& socket, const std::string& path, bool gpu_only);
void run_bench(BenchCall call);
void run_soak(const SoakCall& call);
void run_soak_client(const std::string& socket, const std::string& folder, std::size_t index);

}  // namespace brickcache
