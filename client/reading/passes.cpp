#include "client/reading/passes.h"

#include <cstdlib>
#include <map>

#include "proto/error.h"

namespace brickcache {
namespace {

// A long patch of a short level is mirrored very often.
constexpr std::size_t kMaxPassPieces = 65536;

/// So many voxels of a patch along one axis, which come from the level's `from` on in this direction.
struct Run {
  std::int64_t count = 0;
  std::int64_t from = 0;
  int direction = 1;
};

/// The longest that starts at this voxel.
Run run_at(std::int64_t voxel, std::int64_t step, std::int64_t length, Padding padding) {
  if (padding == Padding::edge || length == 1) {
    if (voxel < 0) return {ceil_div(-voxel, step), 0, 0};
    return voxel < length ? Run{ceil_div(length - voxel, step), voxel, 1} : Run{INT64_MAX, length - 1, 0};
  }
  const std::int64_t period = 2 * (length - 1);
  const std::int64_t phase = (voxel % period + period) % period;
  return phase < length ? Run{ceil_div(length - phase, step), phase, 1}
                        : Run{ceil_div(period - phase, step), period - phase, -1};
}

class Folder {
 public:
  Folder(const Pass& forwards, VoxelCoord level_shape, Padding padding,
         const std::function<void(const Pass&)>& carry_out)
      : layout_(forwards.layout),
        reach_(forwards.reach),
        level_shape_(level_shape),
        padding_(padding),
        carry_out_(carry_out) {}

  void add(const Piece& piece, int axis = 0, std::array<int, kAxes> directions = {}) {
    if (axis == kAxes) return keep(piece, directions);
    const std::int64_t step = layout_.step[axis];
    for (std::int64_t done = 0; done < piece.count[axis];) {
      const Run run = run_at(piece.from[axis] + done * step, step, level_shape_[axis], padding_);
      const std::int64_t count = std::min(run.count, piece.count[axis] - done);
      const std::int64_t back = run.direction < 0 ? count - 1 : 0;
      Piece part = layout_.part_of(piece, axis, done + back, count);
      part.from[axis] = run.from - back * step;
      directions[axis] = count == 1 ? 1 : run.direction;
      add(part, axis + 1, directions);
      done += count;
    }
  }

  void finish() {
    for (const auto& [directions, pass] : passes_) carry_out_(pass);
  }

 private:
  void keep(const Piece& piece, std::array<int, kAxes> directions) {
    const auto [found, is_new] = passes_.try_emplace(directions, Pass{layout_, reach_});
    Pass& pass = found->second;
    for (int i = 0; i < kAxes && is_new; ++i) {
      pass.layout.step[i] *= std::abs(directions[i]);
      pass.layout.stride[i] *= directions[i] < 0 ? -1 : 1;
    }
    pass.inside.push_back(piece);
    if (pass.inside.size() == kMaxPassPieces) carry_out_(passes_.extract(found).mapped());
  }

  PieceLayout layout_;
  VoxelCoord reach_;
  VoxelCoord level_shape_;
  Padding padding_;
  const std::function<void(const Pass&)>& carry_out_;
  std::map<std::array<int, kAxes>, Pass> passes_;
};

/// One piece that lies in the level, and up to six that lie beyond it.
void clip(Piece rest, VoxelCoord level_shape, const std::byte* fill, Pass& inside, Pass& beyond) {
  const PieceLayout& layout = inside.layout;
  const auto pad = [&](const Piece& piece) {
    beyond.constant.push_back({piece, fill, {piece.from, piece.from + VoxelCoord::all(1)}});
  };
  for (int axis = 0; axis < kAxes && rest.count.product() > 0; ++axis) {
    const std::int64_t count = rest.count[axis];
    const auto before = [&](std::int64_t voxel) {
      return std::clamp<std::int64_t>(ceil_div(voxel - rest.from[axis], layout.step[axis]), 0, count);
    };
    const std::int64_t first = before(0);
    const std::int64_t end = before(level_shape[axis]);
    if (first > 0) pad(layout.part_of(rest, axis, 0, first));
    if (end < count) pad(layout.part_of(rest, axis, end, count - end));
    rest = layout.part_of(rest, axis, first, end - first);
  }
  if (rest.count.product() > 0) inside.inside.push_back(rest);
}

}  // namespace

void for_each_pass(const Patches& patches, std::size_t width, VoxelCoord level_shape,
                   const std::function<void(const Pass&)>& carry_out) {
  if (patches.shape.product() == 0) return;
  const VoxelCoord dense{patches.shape.y * patches.shape.x, patches.shape.x, 1};
  const PieceLayout layout{
      VoxelCoord::per_axis([&](int i) { return patches.shape[i] > 1 ? std::abs(patches.step[i]) : 1; }),
      VoxelCoord::per_axis([&](int i) { return patches.step[i] < 0 ? -dense[i] : dense[i]; }), width};
  const auto whole = [&](std::int64_t index) {
    Piece piece{patches.corners[index], patches.shape, index * patches.shape.product()};
    for (int axis = 0; axis < kAxes; ++axis) {
      if (patches.step[axis] < 0)
        piece = layout.part_of(piece, axis, 1 - patches.shape[axis], patches.shape[axis]);
    }
    return piece;
  };
  const VoxelCoord reach = patches.shape * layout.step;
  Pass inside{layout, {layout.step.z > 1 ? 1 : reach.z, layout.step.y > 8 ? 1 : reach.y, reach.x}};
  if (patches.padding != Padding::constant) {
    if (level_shape.product() == 0)
      throw Error(ErrorCode::bad_request, "an empty volume has no voxel to pad with");
    Folder folder(inside, level_shape, patches.padding, carry_out);
    for (std::int64_t index = 0; index < std::ssize(patches.corners); ++index) folder.add(whole(index));
    return folder.finish();
  }
  const auto* fill = patches.fill == 0 ? nullptr : reinterpret_cast<const std::byte*>(&patches.fill);

  Pass beyond{{{}, layout.stride, width}};
  inside.inside.reserve(patches.corners.size());
  for (std::int64_t index = 0; index < std::ssize(patches.corners); ++index)
    clip(whole(index), level_shape, fill, inside, beyond);
  if (!inside.inside.empty()) carry_out(inside);
  if (!beyond.constant.empty()) carry_out(beyond);
}

}  // namespace brickcache
