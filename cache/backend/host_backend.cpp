// Slots in a memfd, for CPU renderers and machines without a GPU.
#include "cache/backend/backend.h"
#include "util/os/mapping.h"
#include "util/voxels/copy.h"

namespace brickcache {
namespace {

class HostBackend final : public Backend {
 public:
  HostBackend(const MemoryPlan& plan, std::span<std::byte> arena)
      : edge_(plan.brick.edge()),
        arena_(arena),
        pool_("brickcache slots", plan.slots.pool_bytes()),
        read_only_(pool_.open_read_only()) {}

  DeviceInfo describe() const override {
    return {BackendKind::host, "host memory", {}, pool_.mapping.bytes().size()};
  }

  int pool_descriptor() const override { return read_only_.get(); }

  // There is no link to cross, so a whole block is cut where it lies.
  void copy(const Upload& upload) override {
    for (const BrickCopy& copy : upload.copies) {
      const VoxelBox brick{copy.origin, copy.origin + VoxelCoord::all(edge_)};
      copy_voxels({&arena_[copy.block_offset], {{}, copy.block_shape}, upload.width},
                  {pool_.mapping.data() + copy.slot_offset, brick, upload.width}, brick);
    }
  }

  bool recover(std::size_t /*lane*/) override { return true; }
  void pin(std::span<std::byte> /*segment*/) override {}

 private:
  std::int64_t edge_;
  std::span<const std::byte> arena_;
  SharedMemory pool_;
  Descriptor read_only_;
};

class HostDevice final : public Device {
 public:
  BackendKind kind() const override { return BackendKind::host; }
  std::uint64_t free_bytes() const override { return 0; }
  std::uint64_t page_bytes() const override { return 1; }
  bool unpacks() const override { return false; }
  std::unique_ptr<Backend> make_backend(const MemoryPlan& plan, std::span<std::byte> arena) const override {
    return std::make_unique<HostBackend>(plan, arena);
  }
};

}  // namespace

std::unique_ptr<Device> open_host_device() {
  return std::make_unique<HostDevice>();
}

}  // namespace brickcache
