// What the benchmark compares the daemon with, in the benchmark's own process.
#pragma once

#include <memory>
#include <span>

#include "proto/request.h"

namespace brickcache {

/// The same uint16 bricks in the same blocks as the daemon's, without the daemon.
struct BaselineLayout {
  BrickFormat brick;
  std::int64_t block_edge_bricks = 0;
  std::size_t blocks = 0;

  static constexpr std::size_t kWidth = 2;
  BrickBox bricks() const { return {{}, BrickCoord::all(block_edge_bricks)}; }
  VoxelBox block() const { return brick.core(bricks()).grown(brick.ghost); }
  std::size_t block_bytes() const { return static_cast<std::size_t>(block().count()) * kWidth; }
  std::size_t brick_bytes() const { return brick.voxels() * kWidth; }
  std::size_t source_bytes() const { return blocks * block_bytes(); }
  std::size_t slot_bytes() const {
    return blocks * static_cast<std::size_t>(bricks().count()) * brick_bytes();
  }
};

class Baseline {
 public:
  Baseline() = default;
  Baseline(const Baseline&) = delete;
  Baseline& operator=(const Baseline&) = delete;
  virtual ~Baseline() = default;

  /// "link": all of the source in one copy.
  virtual void copy_all() = 0;

  /// Starts one 3D copy.
  virtual void copy_brick(std::size_t block_offset, BrickCoord brick, std::size_t slot_offset) = 0;

  virtual void wait() = 0;

  virtual std::span<std::byte> source() = 0;
  virtual std::string driver() const = 0;
};

std::unique_ptr<Baseline> make_host_baseline(const BaselineLayout& layout);
std::unique_ptr<Baseline> make_cuda_baseline(const BaselineLayout& layout, const DeviceInfo& device);

}  // namespace brickcache
