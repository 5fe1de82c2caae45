#include <algorithm>

#include "client/pool/pool_view.h"
#include "client/reading/sink.h"
#include "util/os/mapping.h"

namespace brickcache {
namespace {

class HostPoolView final : public PoolView {
 public:
  explicit HostPoolView(const Descriptor& pool) : mapping_(pool, Mapping::Access::read) {}

  const void* address(std::uint64_t offset) const override { return mapping_.data() + offset; }

  void copy_to_host(const void* from, std::span<std::byte> out) const override {
    std::copy_n(static_cast<const std::byte*>(from), out.size(), out.begin());
  }

  void gather_slots(std::span<const SlottedPiece> pieces, std::span<const std::uint64_t> offsets,
                    BrickFormat brick, const Output& output) const override {
    for (const SlottedPiece& whole : pieces) {
      cut_along_grid<BrickUnit>(
          whole.piece, output.layout, VoxelCoord::all(brick.size), [&](BrickCoord at, const Piece& part) {
            if (const std::uint64_t offset = offsets[whole.bricks.index_of(at)]; offset != kNotInSlot)
              copy_piece({part, mapping_.data() + offset, brick.extent(at)}, output.layout, output.data);
          });
      offsets = offsets.subspan(static_cast<std::size_t>(whole.bricks.count()));
    }
  }

  void gather(std::span<const FoundPiece> pieces, const Output& output) const override {
    for (const FoundPiece& found : pieces) copy_piece(found, output.layout, output.data);
  }

  void send(ThreadTeam& team, std::span<const FoundPiece> pieces, const Output& output) const override {
    brickcache::copy_to_host(team, pieces, output.layout, output.data);
  }

  Handle<std::byte*> allocate(std::size_t bytes) const override {
    return {new std::byte[bytes], [](const std::byte* memory) { delete[] memory; }};
  }
  Handle<std::byte*> allocate_staging(std::size_t bytes) const override { return allocate(bytes); }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes, CUstream_st* /*stream*/) const override {
    std::copy_n(from, bytes, to);
  }

  void clear(std::byte* memory, std::size_t bytes, CUstream_st* /*stream*/) const override {
    std::fill_n(memory, bytes, std::byte{0});
  }

  SharedFence fence(CUstream_st* /*stream*/) const override { return nullptr; }
  SharedFence fence_all_work() const override { return nullptr; }
  bool drain() const noexcept override { return true; }

 private:
  Mapping mapping_;
};

}  // namespace

std::unique_ptr<PoolView> map_host_pool(const Descriptor& pool) {
  return std::make_unique<HostPoolView>(pool);
}

}  // namespace brickcache
