// The voxels of one HDF5 dataset: by the daemon's own decoders where they can, and otherwise through libhdf5.
#include <fmt/format.h>

#include <algorithm>

#include "cache/source/chunked.h"
#include "cache/source/hdf5/chunks.h"
#include "cache/source/hdf5/virtual.h"

namespace brickcache {
namespace {

class Hdf5Voxels final : public Array {
 public:
  Hdf5Voxels(Hdf5Array array, Axes axes, Files& files)
      : array_(std::move(array)), axes_(std::move(axes)), files_(files) {
    stored = array_.stored;
    level.shape = chunk_grid_.step = axes_.spatial(array_.shape, 1);
    in_one_run_ = array_.layout == H5D_CONTIGUOUS && H5Dget_storage_size(array_.dataset.get()) > 0;
    if (array_.layout == H5D_CHUNKED) {
      const Hdf5Chunks& chunks = chunks_.emplace(array_, files);
      level.chunk = chunk_grid_.step = axes_.spatial(chunks.shape(), 1);
      level.chunk_bytes = chunks.bytes();
      codec = chunks.codec();
      stream_bytes = chunks.stream_bytes();
    } else if (array_.layout == H5D_VIRTUAL) {
      codec = "virtual";
      const StoredIndex& chunk = sources_.emplace(array_, axes_, files).chunk();
      if (chunk.empty()) return;
      level.chunk = chunk_grid_.step = axes_.spatial(chunk, 1);
      level.chunk_bytes = bytes_in(chunk, stored.width());
    }
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    return read_chunks(chunk_grid_.step, tile.box, [&](const VoxelBox& chunk) {
      try {
        if (!chunks_ || !decode_chunk(*chunks_, chunk, tile)) read_through_library(chunk & tile.box, tile);
      } catch (const Error& error) {
        throw explain(chunk & tile.box, error);
      }
    });
  }

  bool read_shuffled(const VoxelView& tile) override {
    if (!chunks_ || chunks_->bytes() != tile.bytes() || tile.box.shape() != chunk_grid_.step) return false;
    try {
      return chunks_->decode_shuffled(chunk_origin(*chunks_, tile.box.lo), {tile.data, tile.bytes()});
    } catch (const Error&) {
      return false;
    }
  }

  bool hand_over(const VoxelBox& tile, TilePacker& packer) override {
    if (!chunks_) return false;
    Hdf5Chunks& chunks = *chunks_;
    const StoredIndex strides = strides_of(chunks.shape(), stored.width());
    bool all = true;
    chunk_grid_.cells_touching(tile).for_each([&](Coord<ChunkUnit> at) {
      StoredChunk chunk{.region = chunk_grid_.cell(at) & tile, .strides = axes_.spatial(strides, 0)};
      chunk.first = offset_in_chunk(chunks.shape(), strides, axes_, chunk.region.lo);
      const std::optional<Buffer> bytes =
          all ? chunks.fetch_stored(chunk_origin(chunks, chunk.region.lo), chunk) : std::nullopt;
      all = bytes.has_value();
      if (all) packer.add(chunk);
    });
    return all;
  }

  bool may_be_sparse() const override {
    if (sources_) return false;
    auto raw_bytes = static_cast<double>(width_of(array_.type));
    for (const std::uint64_t length : array_.shape) raw_bytes *= static_cast<double>(length);
    hsize_t file_bytes = 0;
    std::uint64_t fill = 0;
    return H5Fget_filesize(array_.file.get(), &file_bytes) >= 0 &&
           static_cast<double>(file_bytes) < raw_bytes / 2 &&
           H5Pget_fill_value(array_.creation.get(), array_.memory_type.get(), &fill) >= 0 && fill == 0;
  }

  std::optional<std::vector<VoxelBox>> written() override {
    if (sources_) return std::nullopt;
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
        boxes.push_back(VoxelBox{lo, lo + chunk_grid_.step} & level.box());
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

    Buffer decoded(chunks.bytes());
    if (!chunks.decode(origin, decoded)) return false;
    copy_from_chunk(decoded.data(), chunks.shape(), strides_of(chunks.shape(), tile.width), axes_, chunk,
                    tile);
    return true;
  }

  void read_through_library(const VoxelBox& box, const VoxelView& tile) {
    // Where a file says never to fill, libhdf5 leaves unwritten voxels as it finds them.
    if (!in_one_run_) zero_voxels(tile, box);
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
    if (sources_) return sources_->read(box, in_file.get(), in_memory.get(), tile.data);
    for (std::int64_t z = box.lo.z; z < box.hi.z && !chunks_; ++z)
      array_.touch(files_, axes_.position({z, box.lo.y, box.lo.x}),
                   axes_.position({z, box.hi.y - 1, box.hi.x - 1}));
    if (H5Dread(array_.dataset.get(), array_.memory_type.get(), in_memory.get(), in_file.get(), H5P_DEFAULT,
                tile.data) < 0) {
      throw Error(ErrorCode::unreadable, hdf5_cause());
    }
  }

  Error explain(const VoxelBox& box, const Error& error) const {
    if (const auto filter = chunks_ ? chunks_->missing_filter() : std::nullopt) {
      return {
          ErrorCode::unsupported,
          fmt::format("array {} needs HDF5 {}, which is not built in: start brickcached with its plugin in "
                      "HDF5_PLUGIN_PATH",
                      array_.name.substr(0, 200), *filter)};
    }
    return {error.code(),
            fmt::format("cannot read the {} at {} of array {}: {}", chunks_ ? "chunk" : "voxels",
                        to_string(box), array_.name.substr(0, 200), error.what())};
  }

  Hdf5Array array_;
  Axes axes_;
  Files& files_;
  std::optional<Hdf5Chunks> chunks_;
  std::optional<VirtualSources> sources_;
  Grid<ChunkUnit> chunk_grid_{};
  bool in_one_run_ = false;
};

}  // namespace

std::unique_ptr<Array> open_hdf5_voxels(Hdf5Array array, const Axes& axes, Files& files) {
  return std::make_unique<Hdf5Voxels>(std::move(array), axes, files);
}

}  // namespace brickcache
