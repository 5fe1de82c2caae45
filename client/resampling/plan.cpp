#include "client/resampling/plan.h"

#include <tsl/robin_map.h>

namespace brickcache::resampling {
namespace {

struct CellUnit;
using Vector = std::array<double, kAxes>;

// A neighbour that is blended in, and rounding.
constexpr double kMarginVoxels = 1.01;

constexpr std::int64_t kMaxPartVoxels = 1 << 24;
constexpr std::size_t kMaxJobParts = 4096;
constexpr std::size_t kMaxJobEntries = 1 << 18;

constexpr std::size_t kUsualCells = 1024;

using Pair = std::pair<std::uint64_t, std::uint64_t>;

struct PairHash {
  std::size_t operator()(Pair pair) const {
    return (pair.first * 0xbf58476d1ce4e5b9 + pair.second) * 0x9e3779b97f4a7c15 >> 32;
  }
};

double dot(const Vector& a, const Vector& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

/// The lowest and the highest coordinate along an axis that the box's voxels are mapped to.
std::pair<double, double> span_of(const Transform& matrix, const VoxelBox& box, int axis) {
  std::pair span{matrix[axis][kAxes], matrix[axis][kAxes]};
  for (int k = 0; k < kAxes; ++k) {
    const auto [low, high] = std::minmax({matrix[axis][k] * static_cast<double>(box.lo[k]),
                                          matrix[axis][k] * static_cast<double>(box.hi[k] - 1)});
    span = {span.first + low, span.second + high};
  }
  return span;
}

/// The slanted box that a part covers in the level. Most cells of the upright box around it are not needed.
class Footprint {
 public:
  Footprint(const Transform& matrix, const VoxelBox& box, std::int64_t edge)
      : edge_(static_cast<double>(edge)) {
    std::array<Vector, kAxes> halves{};
    for (int i = 0; i < kAxes; ++i) {
      const auto [low, high] = span_of(matrix, box, i);
      centre_[i] = (low + high) / 2;
      for (int k = 0; k < kAxes; ++k)
        halves[k][i] = matrix[i][k] * static_cast<double>(box.shape()[k] - 1) / 2;
    }
    for (int k = 0; k < kAxes; ++k) {
      const Vector& a = halves[(k + 1) % kAxes];
      const Vector& b = halves[(k + 2) % kAxes];
      const Vector normal =
          normals_[k] = {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
      for (int i = 0; i < kAxes; ++i)
        reaches_[k] +=
            std::abs(dot(normal, halves[i])) + std::abs(normal[i]) * ((edge_ - 1) / 2 + kMarginVoxels);
    }
  }

  /// False only if one of its faces parts it from the cell.
  bool may_touch(VoxelCoord corner) const {
    Vector distance{};
    for (int i = 0; i < kAxes; ++i)
      distance[i] = static_cast<double>(corner[i]) + (edge_ - 1) / 2 - centre_[i];
    for (int k = 0; k < kAxes; ++k) {
      if (std::abs(dot(normals_[k], distance)) > reaches_[k]) return false;
    }
    return true;
  }

 private:
  double edge_;
  Vector centre_{};
  std::array<Vector, kAxes> normals_{};
  Vector reaches_{};
};

/// How far its waves can move a voxel.
VoxelCoord sway_of(const Draw& draw) {
  return VoxelCoord::per_axis([&](int k) {
    double sum = 0;
    for (const Wave& wave : draw.waves) sum += std::abs(wave.amplitude[k]);
    return static_cast<std::int64_t>(std::ceil(sum * 1.0001));
  });
}

/// True if each voxel is one of the level's, with no neighbour blended in. A neighbour's NaN would count.
bool is_shift(const Draw& draw, Interpolation interpolation) {
  const bool finite = traits_of(draw.volume->info().type).kind != 'f';
  bool shift = (interpolation == Interpolation::nearest || finite) && sway_of(draw) == VoxelCoord();
  for (int i = 0; i < kAxes; ++i) {
    for (int k = 0; k < kAxes; ++k) shift = shift && draw.matrix[i][k] == (i == k ? 1 : 0);
    shift = shift && draw.matrix[i][kAxes] == std::floor(draw.matrix[i][kAxes]);
  }
  return shift;
}

class Planner {
 public:
  Planner(const Draws& draws, std::int64_t edge, std::uint64_t most_bytes,
          const std::function<void(Job&)>& carry_out)
      : draws_(draws), grid_{VoxelCoord::all(edge)}, most_bytes_(most_bytes), carry_out_(carry_out) {}

  void add(const Draw& draw, const VoxelBox& box) {
    const VoxelCoord sway = sway_of(draw);
    const VoxelBox swept{box.lo - sway, box.hi + sway};
    const double margin = is_shift(draw, draws_.interpolation) ? 0 : kMarginVoxels;
    VoxelBox reach;
    for (int i = 0; i < kAxes; ++i) {
      const auto [low, high] = span_of(draw.matrix, swept, i);
      reach.lo[i] = static_cast<std::int64_t>(std::ceil(low - margin));
      reach.hi[i] = static_cast<std::int64_t>(std::floor(high + margin)) + 1;
    }
    reach = reach & level_of(draw).box();
    const Cells cells = reach.empty() ? Cells() : grid_.cells_touching(reach);
    const std::uint64_t bytes = static_cast<std::uint64_t>(cells.count()) * cell_bytes(draw);
    const auto length = [&](int k) { return box.shape()[k]; };
    if (box.count() > kMaxPartVoxels) return split(draw, box, std::ranges::max({0, 1, 2}, {}, length));
    const auto length_in_level = [&](int k) {
      const Transform& matrix = draw.matrix;
      return static_cast<double>(length(k) - 1 - sway[k]) *
             std::hypot(matrix[0][k], matrix[1][k], matrix[2][k]);
    };
    if (bytes > most_bytes_) {
      const int axis = std::ranges::max({0, 1, 2}, {}, length_in_level);
      if (length_in_level(axis) > 1) return split(draw, box, axis);
    }
    if (bytes_ + bytes > most_bytes_ || job_.parts.size() == kMaxJobParts ||
        job_.entries.size() > kMaxJobEntries)
      finish();
    add_part(draw, box, cells);
    add_entries(draw, Footprint(draw.matrix, swept, grid_.step.x), cells);
  }

  void finish() {
    if (!job_.parts.empty()) carry_out_(job_);
    job_ = {};
    needs_.clear();
    cells_.clear();
    bytes_ = 0;
  }

 private:
  using Cells = Box<CellUnit>;

  using Numbers = tsl::robin_map<Pair, std::uint32_t, PairHash>;

  static const LevelInfo& level_of(const Draw& draw) { return draw.volume->info().levels[draw.level]; }
  std::uint64_t cell_bytes(const Draw& draw) const {
    return static_cast<std::uint64_t>(grid_.step.product()) * width_of(draw.volume->info().type);
  }

  void split(const Draw& draw, const VoxelBox& box, int axis) {
    VoxelBox first = box;
    VoxelBox second = box;
    first.hi[axis] = second.lo[axis] = box.lo[axis] + box.shape()[axis] / 2;
    add(draw, first);
    add(draw, second);
  }

  void add_part(const Draw& draw, const VoxelBox& box, const Cells& cells) {
    const VolumeInfo& info = draw.volume->info();
    const VoxelCoord shape = draws_.shape;
    Part& part = job_.parts.emplace_back(
        Part{.matrix = draw.matrix,
             .edge = static_cast<std::uint32_t>(grid_.step.x),
             .reciprocal = static_cast<std::uint64_t>((std::int64_t{1} << 40) / grid_.step.x + 1),
             .out = (&draw - draws_.each.data()) * shape.product(),
             .out_plane = shape.y * shape.x,
             .out_row = shape.x,
             .first_cell = static_cast<std::uint32_t>(job_.entries.size()),
             .type = info.type,
             .result = draws_.result,
             .linear = draws_.interpolation == Interpolation::linear,
             .bent = sway_of(draw) != VoxelCoord(),
             .shifted = is_shift(draw, draws_.interpolation),
             .copies =
                 draws_.result == info.type && (info.type != VoxelType::float32 || draw.shading == Shading()),
             .missing = info.missing_values(),
             .shading = draw.shading,
             .waves = draw.waves});
    // Most integers have no marker to look for.
    if (traits_of(info.type).kind != 'f' && std::isnan(part.missing.first) && std::isnan(part.missing.second))
      part.shading.hide_missing = false;
    const VoxelBox covered{grid_.cell(cells.lo).lo, grid_.cell(cells.hi).lo};
    for (int i = 0; i < kAxes; ++i) {
      part.corner[i] = box.lo[i];
      part.shape[i] = static_cast<std::uint32_t>(box.shape()[i]);
      part.origin[i] = covered.lo[i];
      // A part that has no cells may lie anywhere.
      if (part.shifted && !cells.empty())
        part.shift[i] = static_cast<std::int32_t>(static_cast<std::int64_t>(draw.matrix[i][kAxes]) +
                                                  box.lo[i] - covered.lo[i]);
      part.cells[i] = static_cast<std::uint32_t>(cells.shape()[i]);
      part.level_end[i] =
          static_cast<std::uint32_t>(std::min(covered.hi[i], level_of(draw).shape[i]) - covered.lo[i]);
    }
  }

  void add_entries(const Draw& draw, const Footprint& footprint, const Cells& cells) {
    if (cells.empty()) return;
    const auto [found, is_new] =
        needs_.try_emplace({reinterpret_cast<std::uintptr_t>(draw.volume), draw.level},
                           static_cast<std::uint32_t>(job_.needs.size()));
    if (is_new) job_.needs.push_back({draw.volume, draw.level});
    const std::uint32_t need = found->second;
    std::vector<VoxelCoord>& corners = job_.needs[need].corners;
    if (is_new) corners.reserve(static_cast<std::size_t>(cells.count()));
    const Cells all = grid_.cells_touching(level_of(draw).box());
    cells.for_each([&](auto at) {
      const VoxelCoord corner = grid_.cell(at).lo;
      if (!footprint.may_touch(corner)) return job_.entries.push_back({});
      const auto [index, added] =
          cells_.try_emplace({need, all.index_of(at)}, static_cast<std::uint32_t>(corners.size()));
      if (added) corners.push_back(corner);
      bytes_ += added ? cell_bytes(draw) : 0;
      job_.entries.push_back({need, index->second});
    });
  }

  const Draws& draws_;
  Grid<CellUnit> grid_;
  std::uint64_t most_bytes_;
  const std::function<void(Job&)>& carry_out_;
  Job job_;
  Numbers needs_;               // By volume and level.
  Numbers cells_{kUsualCells};  // By need and place.
  std::uint64_t bytes_ = 0;
};

}  // namespace

std::vector<Cell> Job::table() const {
  std::vector<Cell> found(entries.size());
  std::ranges::transform(entries, found.begin(), [&](Entry entry) {
    return entry.need < needs.size() ? needs[entry.need].cells[entry.cell] : Cell();
  });
  return found;
}

void for_each_job(const Draws& draws, std::int64_t edge, std::uint64_t most_bytes,
                  const std::function<void(Job&)>& carry_out) {
  if (draws.shape.product() == 0) return;
  Planner planner(draws, edge, most_bytes, carry_out);
  for (const Draw& draw : draws.each) planner.add(draw, {{}, draws.shape});
  planner.finish();
}

}  // namespace brickcache::resampling
