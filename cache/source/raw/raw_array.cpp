#include "cache/source/raw/raw_array.h"

#include <fmt/format.h>

#include <numeric>

#include "cache/codec/shuffle.h"
#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/store/gzip_stream.h"
#include "proto/byte_size.h"
#include "util/text.h"

namespace brickcache {
namespace {

class RawArray final : public Array {
 public:
  RawArray(const Opening& opening, RawLayout layout, const Axes& axes)
      : files_(opening.files),
        scratch_(opening.scratch),
        layout_(std::move(layout)),
        axes_(axes),
        part_bytes_(bytes_in(layout_.shape, layout_.stored.width()) / layout_.parts.size()),
        strides_(strides_of(layout_.shape, layout_.stored.width())) {
    opening.found({""});
    stored = layout_.stored;
    level.shape = axes.spatial(layout_.shape, 1);
    for (const RawPart& part : layout_.parts) files_.add_part(part.path);
    // Among many, one that is missing or short costs only its own voxels. A stream is unpacked when it is
    // read.
    const RawPart& first = layout_.parts[0];
    if (layout_.parts.size() == 1)
      first.gzip_offset ? static_cast<void>(open_bytes(first.path)) : open_part(0);
    whole_stream_ = layout_.parts.size() == 1 && first.gzip_offset && !layout_.decode && first.offset >= 0 &&
                    axes.time_points() * axes.channels() == 1 &&
                    part_bytes_ + static_cast<std::uint64_t>(first.offset) <=
                        scratch_.max_whole_stream_bytes / (stored.half ? 2 : 1);
    if (!first.gzip_offset && !layout_.decode) return;
    level.chunk = whole_stream_ ? level.shape : band();
    level.chunk_bytes = static_cast<std::uint64_t>(level.chunk->product()) * stored.width();
    codec = layout_.codec;
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    // A stream that cannot be unpacked is not tried again for each plane.
    if (layout_.parts.size() == 1) open_part(0);
    std::vector<Damage> damage =
        read_chunks({1, level.shape.y, level.shape.x}, tile.box,
                    [&](const VoxelBox& plane) { read_plane(plane & tile.box, tile); });
    if (whole_stream_) stream_.reset();
    if (stored.big_endian) swap_byte_order({tile.data, tile.bytes()}, tile.width);
    return damage;
  }

 private:
  /// Unpacked bytes are stored in long segments, so a few voxels cost as much as whole rows do.
  VoxelCoord band() const {
    const auto bytes = static_cast<std::int64_t>(kMiB / stored.width());
    const std::int64_t rows = std::clamp<std::int64_t>(bytes / level.shape.x, 1, level.shape.y);
    return {std::clamp<std::int64_t>(bytes / level.shape.x / level.shape.y, 1, level.shape.z), rows,
            level.shape.x};
  }

  void open_part(std::size_t index) {
    const RawPart& part = layout_.parts[index];
    files_.touch(part.path);
    if (stream_ && open_index_ == index) return;
    stream_.reset();
    const auto skipped = static_cast<std::uint64_t>(std::max<std::int64_t>(part.offset, 0));
    auto stream = layout_.decode      ? layout_.decode()
                  : !part.gzip_offset ? open_bytes(part.path)
                  : whole_stream_
                      ? inflate_in_memory(part.path, *part.gzip_offset, skipped + part_bytes_, scratch_)
                      : open_gzip(part.path, *part.gzip_offset, scratch_);
    if (stream->size() < skipped + part_bytes_) {
      throw Error(ErrorCode::unreadable,
                  fmt::format("{} is truncated: it has {} bytes, where {} voxels need {}", part.path,
                              stream->size(), stored_shape_text(layout_.shape), skipped + part_bytes_));
    }
    start_ = part.offset == RawPart::kAtTheEnd ? stream->size() - part_bytes_ : skipped;
    stream_ = std::move(stream);
    open_index_ = index;
  }

  void read_bytes(std::uint64_t offset, Bytes out) {
    while (!out.empty()) {
      try {
        open_part(offset / part_bytes_);
      } catch (const Error& error) {
        throw error.code() == ErrorCode::not_found ? Error(ErrorCode::unreadable, error.what()) : error;
      }
      const Bytes run = out.first(std::min<std::uint64_t>(out.size(), part_bytes_ - offset % part_bytes_));
      stream_->read(start_ + offset % part_bytes_, run);
      if (!level.chunk)
        files_.touch(layout_.parts[open_index_].path, start_ + offset % part_bytes_, run.size());
      offset += run.size();
      out = out.subspan(run.size());
    }
  }

  void read_plane(const VoxelBox& plane, const VoxelView& tile) {
    const VoxelCoord step = axes_.spatial(strides_, 0);
    const auto width = static_cast<std::int64_t>(tile.width);
    const std::int64_t length = plane.shape().x;
    const std::int64_t rows = step.x == width && step.y == length * width ? plane.shape().y : 1;
    const StoredIndex first = axes_.position(plane.lo);
    std::uint64_t offset = std::inner_product(first.begin(), first.end(), strides_.begin(), std::uint64_t{0});
    for (VoxelCoord at = plane.lo; at.y < plane.hi.y; at.y += rows, offset += step.y) {
      if (step.x == width) {
        read_bytes(offset, {tile.at(at), static_cast<std::size_t>(rows * length * width)});
        continue;
      }
      // Other channels lie between the voxels.
      const std::int64_t most = std::max<std::int64_t>(static_cast<std::int64_t>(kMiB) / step.x, 1);
      for (std::int64_t x = 0; x < length; x += most) {
        const std::int64_t count = std::min(most, length - x);
        run_.resize(static_cast<std::size_t>((count - 1) * step.x + width));
        read_bytes(offset + x * step.x, run_);
        gather_voxels(run_.data(), step, tile, {at + VoxelCoord{0, 0, x}, at + VoxelCoord{1, 1, x + count}});
      }
    }
  }

  Files& files_;
  Scratch& scratch_;
  RawLayout layout_;
  Axes axes_;
  std::uint64_t part_bytes_;
  StoredIndex strides_;
  std::unique_ptr<ByteStream> stream_;
  bool whole_stream_ = false;  // It is one chunk, and is not kept here.
  std::size_t open_index_ = 0;
  std::uint64_t start_ = 0;
  std::vector<std::byte> run_;
};

}  // namespace

Source open_raw(const Opening& opening, const char* format, RawLayout layout) {
  refuse_array_name(opening.spec);
  const Axes axes(layout.shape, opening.spec, declared_axes(layout.axes));
  Source source;
  source.info.format = format;
  describe_axes(source.info, opening.spec, axes, layout.axes);
  source.add_level(std::make_unique<RawArray>(opening, std::move(layout), axes));
  return source;
}

Source open_bare_raw(const Opening& opening) {
  const VolumeSpec& spec = opening.spec;
  if (spec.shape.empty() || spec.dtype.empty())
    throw Error(ErrorCode::bad_request, "bare voxels need both --shape and --dtype");
  const StoredType stored = stored_type(lower_case(spec.dtype));
  const std::uint64_t bytes = bytes_in(spec.shape, stored.width());
  const std::uint64_t file_bytes = open_bytes(spec.path)->size();
  const auto fits = [&](std::uint64_t size) {
    return spec.offset ? size >= bytes && size - bytes >= *spec.offset : size == bytes;
  };
  const bool gzipped = (spec.offset || file_bytes != bytes) && read_head(spec.path, 3) == "\x1f\x8b\x08";
  const std::uint64_t size = gzipped ? open_gzip(spec.path, 0, opening.scratch)->size() : file_bytes;
  // A wrong shape would give a volume of wrong voxels.
  if (!fits(size)) {
    throw Error(ErrorCode::bad_request,
                fmt::format("it has {} bytes, but {} voxels of {} take {}{}", size,
                            stored_shape_text(spec.shape), spec.dtype, bytes,
                            size > bytes && !spec.offset
                                ? ". If the rest is no mistake, say with --offset where they start"
                                : ""));
  }
  const RawPart part{spec.path, static_cast<std::int64_t>(spec.offset.value_or(0)),
                     gzipped ? std::optional<std::uint64_t>(0) : std::nullopt};
  return open_raw(opening, "raw", {spec.shape, stored, std::vector<AxisMeaning>(spec.shape.size()), {part}});
}

}  // namespace brickcache
