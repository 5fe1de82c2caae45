// Slots in a memfd, for CPU renderers and machines without a GPU.
#include <cstring>

#include "cache/backend/backend.h"
#include "cache/backend/orders.h"
#include "cache/warp/on_host.h"
#include "util/os/mapping.h"
#include "util/voxels/copy.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

class HostBackend final : public Backend {
 public:
  HostBackend(const MemoryPlan& plan, std::span<std::byte> arena)
      : plan_(plan),
        arena_(arena),
        pool_("brickcache slots", plan.work_bytes > 0 ? plan.device_bytes() : plan.slots.pool_bytes()),
        read_only_(pool_.open_read_only()) {}

  DeviceInfo describe() const override {
    return {BackendKind::host, "host memory", {}, pool_.mapping.bytes().size()};
  }

  int pool_descriptor() const override { return read_only_.get(); }

  // There is no link to cross, so a whole block is cut where it lies.
  void copy(const Upload& upload) override {
    for (const BrickCopy& copy : upload.copies) {
      const VoxelBox brick{copy.origin, copy.origin + VoxelCoord::all(plan_.brick.edge())};
      copy_voxels({&arena_[copy.block_offset], {{}, copy.block_shape}, upload.width},
                  {pool_.mapping.data() + copy.slot_offset, brick, upload.width}, brick);
    }
    for (const TiledBrick& brick : upload.from_tiles)
      for_columns(brick, []<class Voxel>(Voxel /*type*/, const auto& order, int column) {
        warp::cut_column<Voxel>(order, column);
      });
  }

  // The GPU's own code, which is slow on a CPU. It lets that way be tested anywhere.
  DecodeResult decode(const DecodeJob& job) override {
    DecodeResult result;
    for (const TileDecode* tile = job.tiles.data();
         const warp::TileOrder& order : tile_orders(job, plan_, pool())) {
      std::memcpy(pool() + (order.packed - pool()), &arena_[tile++->from.offset], order.size.bytes);
      result.decoded.push_back(order.size.plain() || warp::decode_on_host(order, job.width));
    }
    for (const TiledBrick& brick : job.bricks) {
      BrickValues& values = result.values.emplace_back();
      for_columns(brick, [&]<class Voxel>(Voxel /*type*/, const auto& order, int column) {
        merge(values, warp::measure_column<Voxel>(order, column));
      });
    }
    return result;
  }

  bool recover(std::size_t /*lane*/) override { return true; }
  void pin(std::span<std::byte> /*segment*/) override {}

 private:
  std::uint8_t* pool() const { return reinterpret_cast<std::uint8_t*>(pool_.mapping.data()); }

  template <class Visit>
  void for_columns(const TiledBrick& brick, Visit visit) const {
    std::vector<const std::uint8_t*> tiles;
    warp::BrickOrder order = brick_order(brick, pool(), tiles);
    order.tiles = tiles.data();
    with_voxel_type(brick.tiles->type, [&](auto type) {
      for (int column = 0; column < order.edge * order.edge; ++column) visit(type, order, column);
    });
  }

  MemoryPlan plan_;
  std::span<const std::byte> arena_;
  SharedMemory pool_;
  Descriptor read_only_;
};

class HostDevice final : public Device {
 public:
  BackendKind kind() const override { return BackendKind::host; }
  std::uint64_t free_bytes() const override { return 0; }
  std::uint64_t page_bytes() const override { return 1; }
  std::unique_ptr<Backend> make_backend(const MemoryPlan& plan, std::span<std::byte> arena) const override {
    return std::make_unique<HostBackend>(plan, arena);
  }
};

}  // namespace

std::unique_ptr<Device> open_host_device() {
  return std::make_unique<HostDevice>();
}

}  // namespace brickcache
