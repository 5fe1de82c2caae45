#include "cache/policy/device_reads.h"

namespace brickcache {

/// A tile that the readers decode stays in the host pool, where it serves later patches much sooner than it
/// could be decoded again. So the device takes a read that uses most of its tiles' voxels, or patches of a
/// level that is far too large for that pool.
bool DeviceReads::suits(const OpenBatch& batch) const {
  const Level& level = *batch.order.levels.front();
  const LevelLayout& layout = level.layout;
  const auto pays_for = [&](std::uint64_t bytes) {
    return device_.pays_for(level, bytes, host_.shares.readers());
  };
  if (!batch.order.for_device || !layout.tile() || level.stream_bytes == 0 ||
      !pays_for(batch.requests.size() * layout.most_tile_bytes()))
    return false;
  std::uint64_t missing_bytes = 0;
  std::uint64_t wanted_bytes = 0;
  for (const Request& request : batch.requests) {
    const VoxelBox cell = request.cell();
    if (host_.tiles.knows(level.id, cell)) continue;
    missing_bytes += layout.bytes_of(cell);
    wanted_bytes += layout.bytes_of(request.box());
  }
  return pays_for(missing_bytes) &&
         (wanted_bytes >= missing_bytes / 4 * 3 || layout.bytes_of(layout.box()) > 2 * plan_.pool.bytes());
}

bool DeviceReads::join(Request& request, const Manner& manner) {
  // Its tiles would lie in the way of a block that waits for room, one after the other.
  if (!kernels_allowed_ || host_.placer.short_of_room() ||
      host_.shares.stalled_files().contains(request.level()->file))
    return false;
  Read& read = reads_[&request];
  read.request = &request;
  read.level = request.level();
  read.tiles = {{request.cell()}};
  read.urgency = manner.urgency;
  read.scan = manner.scan;
  // The rest is for a file that is not as slow as this one may be.
  if (device_.claim(read, device_.capacity_bytes() / 8 * 7, arrived_)) return true;
  reads_.erase(&request);
  return false;
}

void DeviceReads::leave(const Request& request) {
  const auto found = reads_.find(&request);
  device_.release(found->second, false);
  reads_.erase(found);
}

void DeviceReads::allow_kernels(bool allowed) {
  kernels_allowed_ = allowed;
  for (auto& [request, read] : reads_) {
    if (!allowed && read.missing > 0) read.refuse();
  }
}

std::optional<DeviceReads::Arrived> DeviceReads::next_arrival() {
  if (arrived_.empty()) return std::nullopt;
  const auto& read = static_cast<Read&>(arrived_.front());
  arrived_.pop_front();
  return Arrived{read.request, read.refused, read.tiles[0].offset == kZeroTile};
}

}  // namespace brickcache
