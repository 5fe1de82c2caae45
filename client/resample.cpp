// Resampling runs on CPU threads from copies of the levels, or in a kernel from the slots.
#include "client/resample.h"

#include <bit>

#include "client/interrupt_check.h"
#include "client/reading/output.h"
#include "client/reading/resident.h"
#include "client/reading/sender.h"
#include "client/resampling/plan.h"
#include "client/volume_state.h"
#include "proto/byte_size.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

using resampling::Cell;
using resampling::Job;
using resampling::Need;
using resampling::Part;

// Small enough to follow a slanted face, and large enough for rows that copy well.
constexpr std::int64_t kHostCellEdge = 32;
constexpr std::uint64_t kHostJobBytes = 64 * kMiB;
constexpr std::uint64_t kDeviceJobBytes = 256 * kMiB;
constexpr double kMaxSwayVoxels = 256;

void check_draw(const Draw& draw, const Draws& draws) {
  const auto require = [](bool holds, const char* rule, ErrorCode code = ErrorCode::bad_request) {
    if (!holds) throw Error(code, rule);
  };
  require(draw.volume != nullptr, "a draw has no volume");
  draw.volume->bricks(draw.level);
  const VoxelType type = draw.volume->info().type;
  const bool is_float = type == VoxelType::float32 || type == VoxelType::float64;
  require(
      draws.result == VoxelType::float32 ||
          (draws.interpolation == Interpolation::nearest &&
           (draws.result == type || (draws.result == VoxelType::int64 && !is_float))),
      "the result must be float32 or, of the nearest voxels, the volumes' own type, or int64 for integers");
  require(draw.shading.gamma == 1 || std::isfinite(draw.shading.high - draw.shading.low),
          "a gamma needs a finite range");
  for (const auto& row : draw.matrix) {
    double farthest = std::abs(row[kAxes]);
    double sway = 0;
    for (int k = 0; k < kAxes; ++k) {
      farthest += std::abs(row[k]) * static_cast<double>(draws.shape[k]);
      for (const Wave& wave : draw.waves) {
        require(std::abs(wave.amplitude[k]) + std::abs(wave.frequency[k]) + std::abs(wave.phase) < 1e6,
                "a wave's numbers must be under a million");
        sway += std::abs(row[k] * wave.amplitude[k]);
      }
    }
    require(std::isfinite(farthest), "a matrix has a number that is not finite");
    require(farthest <= kFarthestVoxel, "a patch must lie within 2^40 voxels of the origin",
            ErrorCode::over_limit);
    require(sway <= kMaxSwayVoxels, "a deformation may move a voxel by 256 of the level's at most",
            ErrorCode::over_limit);
  }
}

std::size_t bytes_of_cell(const Need& need, std::int64_t edge) {
  return static_cast<std::size_t>(edge * edge * edge) * width_of(need.volume->info().type);
}

void write_rows(ThreadTeam& team, const Job& job, void* out) {
  constexpr std::uint32_t kTaskVoxels = 16384;
  struct Task {
    const Part* part;
    std::uint32_t first_row;
    std::uint32_t end_row;
  };
  std::vector<Task> tasks;
  for (const Part& part : job.parts) {
    const std::uint32_t rows = part.shape[0] * part.shape[1];
    const std::uint32_t each = kTaskVoxels / part.shape[2] + 1;
    for (std::uint32_t row = 0; row < rows; row += each)
      tasks.push_back({&part, row, std::min(row + each, rows)});
  }
  const std::vector<Cell> table = job.table();
  const auto work = [&](std::size_t index) {
    const Part part = *tasks[index].part;
    with_voxel_type(part.type, [&]<class Voxel>(Voxel /*zero*/) {
      for (std::uint32_t row = tasks[index].first_row; row < tasks[index].end_row; ++row) {
        resampling::write_run<Voxel, 2>(part, table.data(),
                                        {{row / part.shape[1], row % part.shape[1], 0}, part.shape[2]}, out);
      }
    });
  };
  team.run(tasks.size(), work, InterruptCheck::run_if_due);
}

}  // namespace

/// One call's patches.
class Resampler {
 public:
  Resampler(const Draws& draws, void* out)
      : draws_(draws), link_(*draws.each.front().volume->state_->link), out_(static_cast<std::byte*>(out)) {
    if (std::ranges::any_of(draws.each,
                            [&](const Draw& draw) { return draw.volume->state_->link.get() != &link_; }))
      throw Error(ErrorCode::bad_request, "the volumes must be of one client");
  }

  void on_host() const {
    resampling::for_each_job(draws_, kHostCellEdge, kHostJobBytes, [&](Job& job) {
      // NOLINTNEXTLINE(modernize-avoid-c-arrays): they need not be cleared.
      std::vector<std::unique_ptr<std::byte[]>> copies;
      for (Need& need : job.needs) {
        const std::size_t cell_bytes = bytes_of_cell(need, kHostCellEdge);
        const std::size_t bytes = need.corners.size() * cell_bytes;
        std::byte* const copy = copies.emplace_back(new std::byte[bytes]).get();
        need.volume->read({need.corners, VoxelCoord::all(kHostCellEdge), VoxelCoord::all(1), need.level},
                          {copy, bytes});
        for (std::size_t at = 0; at < bytes; at += cell_bytes)
          need.cells.push_back({copy + at, kHostCellEdge});
      }
      write_rows(link_.team(), job, out_);
    });
  }

  void on_device(CudaStream stream) const {
    const auto* pool = dynamic_cast<const GpuPoolView*>(&link_.pool());
    if (pool == nullptr) return on_host();
    resampling::for_each_job(draws_, link_.daemon().brick.size, kDeviceJobBytes, [&](Job& job) {
      const Resident resident(link_, bricks_of(job), stream);
      fill_in_slots(job, resident.offsets(), *pool);
      const Handle<std::byte*> copies = send_absent(job, *pool, stream);
      pool->resample(job.parts, job.table(), out_, stream);
    });
  }

 private:
  /// Those past the limit of one request are sent.
  wire::LookUpT bricks_of(const Job& job) const {
    wire::LookUpT wanted;
    for (const Need& need : job.needs) {
      for (const VoxelCoord corner : need.corners) {
        if (wanted.boxes.size() == kMaxBatchBricks) return wanted;
        wanted.boxes.push_back(
            Resident::box_of({need.volume->state_->handle.get(), need.level},
                             link_.daemon().brick.covering({corner, corner + VoxelCoord::all(1)})));
      }
    }
    return wanted;
  }

  void fill_in_slots(Job& job, std::span<const std::uint64_t> offsets, const GpuPoolView& pool) const {
    const BrickFormat brick = link_.daemon().brick;
    const std::size_t core =
        VoxelBox{{}, VoxelCoord::all(brick.edge())}.index_of(VoxelCoord::all(brick.ghost));
    for (auto next = offsets.begin(); Need & need : job.needs) {
      need.cells.resize(need.corners.size());
      for (Cell& cell : need.cells) {
        const std::uint64_t offset = next == offsets.end() ? kNotInSlot : *next++;
        if (offset != kNotInSlot)
          cell = {pool.address(offset + core * width_of(need.volume->info().type)), brick.edge()};
      }
    }
  }

  /// Fills in the other cells, and returns their memory.
  Handle<std::byte*> send_absent(Job& job, const GpuPoolView& pool, CudaStream stream) const {
    const std::int64_t edge = link_.daemon().brick.size;
    const auto room_for = [&](const Need& need) {
      const auto absent = static_cast<std::size_t>(std::ranges::count(need.cells, nullptr, &Cell::first));
      return round_up(absent * bytes_of_cell(need, edge), sizeof(double));
    };
    std::size_t bytes = 0;
    for (const Need& need : job.needs) bytes += room_for(need);
    if (bytes == 0) return {};
    // Few sizes come up, so that dropped ones are reused.
    Handle<std::byte*> copies = pool.allocate_result(std::bit_ceil(bytes));
    if (stream != pool.result_stream()) pool.fence(pool.result_stream())->precede(stream);
    for (std::byte* next = copies.get(); Need & need : job.needs) {
      std::byte* const first = std::exchange(next, next + room_for(need));
      std::vector<VoxelCoord> absent;
      for (std::size_t i = 0; i < need.cells.size(); ++i) {
        if (need.cells[i].first != nullptr) continue;
        need.cells[i] = {first + absent.size() * bytes_of_cell(need, edge), edge};
        absent.push_back(need.corners[i]);
      }
      const VolumeInfo& info = need.volume->info();
      const LevelInfo& level = info.levels[need.level];
      // No sample reads beyond the level.
      for_each_pass({absent, VoxelCoord::all(edge)}, width_of(info.type), level.shape, [&](const Pass& pass) {
        if (!pass.inside.empty())
          Sender(link_, {pass.layout, pass.reach, first, stream, false})
              .send({{need.volume->state_->handle.get(), need.level}, &level}, pass);
      });
    }
    return copies;
  }

  const Draws& draws_;
  DaemonLink& link_;
  std::byte* out_;
};

std::size_t bytes_of(const Draws& draws) {
  if (std::min({draws.shape.z, draws.shape.y, draws.shape.x}) < 0)
    throw Error(ErrorCode::bad_request, "a patch's shape cannot be negative");
  for (const Draw& draw : draws.each) check_draw(draw, draws);
  return output_bytes(draws.each.size(), draws.shape, width_of(draws.result));
}

void resample(const Draws& draws, std::span<std::byte> out) {
  require_output(bytes_of(draws), out.data(), out.size(), width_of(draws.result));
  if (!out.empty()) Resampler(draws, out.data()).on_host();
}

void resample_to_device(const Draws& draws, void* out, std::size_t bytes, CudaStream stream) {
  require_output(bytes_of(draws), out, bytes, width_of(draws.result));
  if (bytes > 0) Resampler(draws, out).on_device(stream);
}

}  // namespace brickcache
