// `read` and `brick`: voxels to a .npy file, by way of the slots.
#include <fmt/format.h>

#include <optional>

#include "proto/sweep.h"
#include "tools/cli/commands.h"
#include "tools/common/interrupt.h"
#include "tools/common/npy_file.h"
#include "tools/common/progress.h"

namespace brickcache {
namespace {

// The part of the output that is in memory at a time.
constexpr std::uint64_t kOutputWindowBytes = 64 * kMiB;

class RegionReader {
 public:
  RegionReader(const OpenLevel& level, const VoxelBox& region, NpyFile& file)
      : level_(level),
        region_(region),
        file_(file),
        brick_(level.brick_bytes()),
        progress_(static_cast<std::uint64_t>(region.count()) * level.width()) {}

  void read_stage(const BrickBox& stage) {
    const Sweep windows(level_.info(), stage, kOutputWindowBytes / level_.brick_bytes());
    const BatchOptions options{true, level_.patience(static_cast<std::uint64_t>(stage.count()))};
    std::optional<Batch> ahead;
    if (chunks_span_blocks(level_.info(), level_.brick()))
      ahead = level_.volume.preload(requests_for(stage, level_.index), Target::host, options);
    windows.for_each([&](const BrickBox& window) { read_window(window, options); });
  }

 private:
  void read_window(const BrickBox& bricks, const BatchOptions& options) {
    const VoxelBox box = level_.brick().core(bricks) & region_;
    window_.resize(static_cast<std::size_t>(box.count()) * level_.width());
    const VoxelView window{window_.data(), box, level_.width()};
    for (Batch batch = level_.volume.acquire_async(requests_for(bricks, level_.index), options);
         !batch.done();) {
      throw_if_interrupted();
      for (BrickResult& result : batch.wait_for(kInterruptLatency)) {
        if (result.error) throw Error(*result.error);
        const VoxelBox extent = result.lease.extent();
        const VoxelBox part = extent.grown(-level_.brick().ghost) & box;
        result.lease.copy_to_host(brick_);
        result.lease.release();
        copy_voxels({brick_.data(), extent, window.width}, window, part);
        progress_.add(static_cast<std::uint64_t>(part.count()) * window.width, result.zero);
      }
      progress_.draw();
    }
    file_.write(window.as_const());
  }

  const OpenLevel& level_;
  VoxelBox region_;
  NpyFile& file_;
  std::vector<std::byte> brick_;
  std::vector<std::byte> window_;
  Progress progress_;
};

}  // namespace

void run_read(const VolumeCall& call, const Region& region, const std::string& output) {
  const OpenLevel level(call);
  const VoxelBox box = region.within(level.info().shape);
  level.refuse_to_replace_source(output);
  NpyFile file(output, box, level.volume.info().type);
  RegionReader reader(level, box, file);
  Sweep::for_reading(level.info(), level.brick(), level.brick().covering(box))
      .for_each([&](const BrickBox& stage) { reader.read_stage(stage); });
  file.commit();
}

void run_brick(const VolumeCall& call, BrickCoord at, const std::string& output) {
  const OpenLevel level(call);
  level.refuse_to_replace_source(output);
  const Lease lease = level.volume.acquire({at, level.index}, {.timeout = level.patience(1)});
  if (!level.bricks.contains(at)) {
    fmt::print(stderr, "Brick {} lies outside the volume, which is {} bricks.\n", to_string(at),
               shape_text(level.bricks.hi));
  }
  std::vector<std::byte> voxels(lease.bytes());
  lease.copy_to_host(voxels);
  NpyFile file(output, lease.extent(), level.volume.info().type);
  file.write({voxels.data(), lease.extent(), level.width()});
  file.commit();
}

}  // namespace brickcache
