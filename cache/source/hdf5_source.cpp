#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cache/source/hdf5_chunks.h"
#include "cache/source/source.h"
#include "proto/error.h"

namespace brickcache {
namespace {

// Past this, the rest of the tile fails with them, which bounds the report.
constexpr std::size_t kMaxDamagedChunks = 64;

/// `element_size_um`, as Fiji's HDF5 plugin writes it: z, y and x in micrometres.
std::optional<std::array<double, kAxes>> read_spacing(hid_t dataset) {
  constexpr const char* kName = "element_size_um";
  if (H5Aexists(dataset, kName) <= 0) return std::nullopt;
  const Hdf5Id attribute = hdf5_own(H5Aopen(dataset, kName, H5P_DEFAULT), "read the voxel size");
  const Hdf5Id space = hdf5_own(H5Aget_space(attribute.get()), "read the voxel size");
  std::array<double, kAxes> spacing{};
  const bool usable =
      H5Sget_simple_extent_npoints(space.get()) == kAxes &&
      H5Aread(attribute.get(), H5T_NATIVE_DOUBLE, spacing.data()) >= 0 &&
      std::ranges::all_of(spacing, [](double step) { return std::isfinite(step) && step > 0; });
  return usable ? std::optional(spacing) : std::nullopt;
}

class Hdf5Source final : public Source {
 public:
  explicit Hdf5Source(const VolumeSpec& spec) : array_(spec.path, spec.array), axes_(array_.shape, spec) {
    info_.spec = {spec.path, array_.name, axes_.names(), spec.time, spec.channel};
    info_.type = array_.type;
    info_.time_points = axes_.time_points();
    info_.channels = axes_.channels();
    info_.spacing = read_spacing(array_.dataset.get());
    info_.spacing_unit = info_.spacing ? "micrometer" : "";
    info_.codec = "none";
    LevelInfo& level = info_.levels.emplace_back(LevelInfo{axes_.spatial(array_.shape, 1)});
    if (array_.layout == H5D_CHUNKED) {
      const Hdf5Chunks& chunks = chunks_.emplace(array_);
      chunk_grid_.step = axes_.spatial(chunks.shape(), 1);
      level.chunk = chunk_grid_.step;
      level.chunk_bytes = chunks.bytes();
      info_.codec = chunks.codec();
    }
  }

  const VolumeInfo& info() const override { return info_; }

  std::vector<Damage> read(const VoxelView& tile) override {
    std::vector<Damage> damage;
    const auto attempt = [&](const VoxelBox& box, auto read_box) {
      try {
        if (damage.size() < kMaxDamagedChunks) read_box();
      } catch (const Error& error) {
        damage.push_back({box, explain(box, error)});
      }
    };
    if (chunks_) {
      chunk_grid_.cells_touching(tile.box).for_each([&, &chunks = *chunks_](Coord<ChunkUnit> at) {
        const VoxelBox chunk = chunk_grid_.cell(at);
        attempt(chunk & tile.box, [&] {
          if (!decode_chunk(chunks, chunk, tile)) read_through_library(chunk & tile.box, tile);
        });
      });
    } else {
      attempt(tile.box, [&] { read_through_library(tile.box, tile); });
    }
    if (damage.size() == kMaxDamagedChunks) damage = {{tile.box, damage.front().error}};
    return damage;
  }

  bool read_shuffled(const VoxelView& tile) override {
    if (!chunks_ || chunks_->bytes() != tile.bytes() || tile.box.shape() != chunk_grid_.step) return false;
    try {
      return chunks_->decode_shuffled(chunk_origin(*chunks_, tile.box.lo), {tile.data, tile.bytes()});
    } catch (const Error&) {
      return false;
    }
  }

  bool may_be_sparse() const override {
    auto raw_bytes = static_cast<double>(width_of(array_.type));
    for (const std::uint64_t length : array_.shape) raw_bytes *= static_cast<double>(length);
    hsize_t file_bytes = 0;
    std::uint64_t fill = 0;
    return H5Fget_filesize(array_.file.get(), &file_bytes) >= 0 &&
           static_cast<double>(file_bytes) < raw_bytes / 2 &&
           H5Pget_fill_value(array_.creation.get(), array_.memory_type, &fill) >= 0 && fill == 0;
  }

  std::optional<std::vector<VoxelBox>> written() override {
    std::vector<VoxelBox> boxes;
    if (!chunks_) {
      H5D_space_status_t status{};
      const bool never_written =
          H5Dget_space_status(array_.dataset.get(), &status) >= 0 && status == H5D_SPACE_STATUS_NOT_ALLOCATED;
      return never_written ? std::optional(boxes) : std::nullopt;
    }
    const auto origins = chunks_->index().written();
    if (!origins) return std::nullopt;
    for (const StoredIndex& origin : *origins) {
      const VoxelCoord lo = axes_.spatial(origin, 0);
      // Otherwise it belongs to other time points or channels.
      if (chunk_origin(*chunks_, lo) == origin)
        boxes.push_back(VoxelBox{lo, lo + chunk_grid_.step} & info_.levels[0].box());
    }
    return boxes;
  }

 private:
  struct ChunkUnit;

  StoredIndex chunk_origin(const Hdf5Chunks& chunks, VoxelCoord voxel) const {
    StoredIndex origin = axes_.position(voxel);
    for (std::size_t i = 0; i < origin.size(); ++i) origin[i] -= origin[i] % chunks.shape()[i];
    return origin;
  }

  bool decode_chunk(Hdf5Chunks& chunks, const VoxelBox& chunk, const VoxelView& tile) const {
    const StoredIndex origin = chunk_origin(chunks, chunk.lo);
    if (chunk == tile.box && chunks.bytes() == tile.bytes())
      return chunks.decode(origin, {tile.data, tile.bytes()});

    std::vector<std::byte> decoded(chunks.bytes());
    if (!chunks.decode(origin, decoded)) return false;
    // The chunk may hold other time points and channels, even between neighbouring voxels.
    StoredIndex strides(origin.size());
    const StoredIndex first = axes_.position(chunk.lo);
    const std::byte* base = decoded.data();
    for (std::size_t i = origin.size(), stride = tile.width; i-- > 0; stride *= chunks.shape()[i]) {
      strides[i] = stride;
      base += (first[i] - origin[i]) * stride;
    }
    const VoxelCoord step = axes_.spatial(strides, 0);
    VoxelBox runs = chunk & tile.box;
    std::size_t run_bytes = tile.width;
    if (static_cast<std::size_t>(step.x) == tile.width) {
      run_bytes *= static_cast<std::size_t>(runs.shape().x);
      runs.hi.x = runs.lo.x + 1;
    }
    runs.for_each([&](VoxelCoord voxel) {
      const VoxelCoord in = voxel - chunk.lo;
      std::memcpy(tile.at(voxel), base + in.z * step.z + in.y * step.y + in.x * step.x, run_bytes);
    });
    return true;
  }

  void read_through_library(const VoxelBox& box, const VoxelView& tile) const {
    // Where a file says never to fill, libhdf5 leaves unwritten voxels as it finds them.
    zero_voxels(tile, box);
    const std::vector<hsize_t> count = to_hdf5(axes_.count(box.shape()));
    const auto select = [&](const Hdf5Id& space, const StoredIndex& start) {
      hdf5_check(H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, to_hdf5(start).data(), nullptr,
                                     count.data(), nullptr),
                 "select them");
    };
    const Hdf5Id in_file = hdf5_own(H5Dget_space(array_.dataset.get()), "select them");
    select(in_file, axes_.position(box.lo));
    const Hdf5Id in_memory =
        hdf5_own(H5Screate_simple(static_cast<int>(count.size()),
                                  to_hdf5(axes_.count(tile.box.shape())).data(), nullptr),
                 "select them");
    select(in_memory, axes_.offset(box.lo - tile.box.lo));
    if (H5Dread(array_.dataset.get(), array_.memory_type, in_memory.get(), in_file.get(), H5P_DEFAULT,
                tile.data) < 0) {
      throw Error(ErrorCode::unreadable, hdf5_cause());
    }
  }

  SharedError explain(const VoxelBox& box, const Error& error) const {
    if (const auto filter = chunks_ ? chunks_->missing_filter() : std::nullopt) {
      return std::make_shared<Error>(
          ErrorCode::unsupported,
          fmt::format("array {} needs HDF5 {}, which is not built in: start brickcached with its plugin in "
                      "HDF5_PLUGIN_PATH",
                      array_.name.substr(0, 200), *filter));
    }
    return std::make_shared<Error>(
        error.code(), fmt::format("cannot read the {} at {} of array {}: {}", chunks_ ? "chunk" : "voxels",
                                  to_string(box), array_.name.substr(0, 200), error.what()));
  }

  Hdf5Array array_;
  Axes axes_;
  std::optional<Hdf5Chunks> chunks_;
  Grid<ChunkUnit> chunk_grid_{};
  VolumeInfo info_;
};

}  // namespace

std::unique_ptr<Source> open_hdf5(const VolumeSpec& spec) {
  start_hdf5();
  return std::make_unique<Hdf5Source>(spec);
}

}  // namespace brickcache
