#include "client/reading/sink.h"

#include <sys/mman.h>

#include "client/interrupt_check.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

// Less than this is copied sooner than a helper wakes.
constexpr std::int64_t kMinSharedBytes = 768 << 10;

/// The bytes that move. A row takes a whole cache line, however short it is.
std::int64_t cost_of(const Piece& piece, const PieceLayout& layout) {
  const auto width = static_cast<std::int64_t>(layout.width);
  const std::int64_t voxel_bytes = std::clamp<std::int64_t>(layout.step.x, 1, kLineBytes / width) * width;
  return piece.count.z * piece.count.y * std::max(piece.count.x * voxel_bytes, kLineBytes) +
         kPiecePaddingBytes;
}

void split(const FoundPiece& found, const PieceLayout& layout, std::int64_t most_bytes,
           std::vector<FoundPiece>& parts) {
  const VoxelCoord count = found.piece.count;
  const std::int64_t cost = cost_of(found.piece, layout);
  int axis = count.z > 1 ? 0 : count.y > 1 ? 1 : 2;
  std::int64_t shares = std::min(ceil_div(cost, most_bytes), count[axis]);
  if (shares == 1) {
    while (axis < kAxes && count[axis] <= kMaxTaskAxis) ++axis;
    if (axis == kAxes) return parts.push_back(found);
    shares = ceil_div(count[axis], kMaxTaskAxis);
  }
  const std::int64_t length = std::max<std::int64_t>(count[axis] / shares, 1);
  for (std::int64_t first = 0; first < count[axis]; first += length) {
    split({layout.part_of(found.piece, axis, first, std::min(length, count[axis] - first)), found.array,
           found.box},
          layout, most_bytes, parts);
  }
}

}  // namespace

void run_in_tasks(ThreadTeam& team, std::span<const FoundPiece> pieces, const PieceLayout& layout,
                  std::int64_t least_bytes, std::int64_t most_bytes, const Sink& task) {
  std::int64_t total_bytes = 0;
  for (const FoundPiece& found : pieces) total_bytes += cost_of(found.piece, layout);
  const std::int64_t task_bytes =
      std::clamp(total_bytes / static_cast<std::int64_t>(3 * team.size()), least_bytes, most_bytes);
  std::vector<FoundPiece> parts;
  parts.reserve(pieces.size());
  for (const FoundPiece& found : pieces) split(found, layout, task_bytes, parts);
  std::vector<std::size_t> starts;
  for (std::int64_t room = 0; const FoundPiece& part : parts) {
    const std::int64_t cost = cost_of(part.piece, layout);
    if (cost > room) {
      starts.push_back(static_cast<std::size_t>(&part - parts.data()));
      room = task_bytes;
    }
    room -= cost;
  }
  starts.push_back(parts.size());
  team.run(
      starts.size() - 1,
      [&](std::size_t i) { task(std::span(parts).subspan(starts[i], starts[i + 1] - starts[i])); },
      InterruptCheck::run_if_due);
}

void copy_to_host(ThreadTeam& team, std::span<const FoundPiece> pieces, const PieceLayout& layout,
                  std::byte* out) {
  const auto copy = [&](std::span<const FoundPiece> some) {
    for (const FoundPiece& found : some) copy_piece(found, layout, out);
  };
  std::int64_t total_bytes = 0;
  for (const FoundPiece& found : pieces) total_bytes += cost_of(found.piece, layout);
  total_bytes < kMinSharedBytes ? copy(pieces) : run_in_tasks(team, pieces, layout, 128 << 10, 2 << 20, copy);
}

void prepare_output(ThreadTeam& team, std::span<std::byte> out) {
  constexpr std::size_t kHugePageBytes = 2 * kMiB;
  void* first = out.data();
  std::size_t bytes = out.size();
  if (std::align(kHugePageBytes, 4 * kHugePageBytes, first, bytes) == nullptr) return;
  team.run(
      bytes / kHugePageBytes,
      [&](std::size_t i) {
        ::madvise(static_cast<std::byte*>(first) + i * kHugePageBytes, kHugePageBytes, MADV_POPULATE_WRITE);
      },
      InterruptCheck::run_if_due);
}

}  // namespace brickcache
