#include "cache/source/raw/raw_array.h"

#include <fmt/format.h>
#include <fmt/printf.h>

#include <numeric>
#include <regex>

#include "cache/codec/shuffle.h"
#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/source/header_text.h"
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
        part_bytes_(bytes_in(layout_.shape, layout_.stored.width()) / layout_.parts.size()) {
    opening.found({""});
    stored = layout_.stored;
    level.shape = axes.spatial(layout_.shape, 1);
    StoredIndex strides = strides_of(layout_.shape, stored.width());
    if (layout_.first_axis_fastest) {
      strides = strides_of({layout_.shape.rbegin(), layout_.shape.rend()}, stored.width());
      std::ranges::reverse(strides);
      fastest_ = level.shape.z > 1 ? 0 : 1;
    }
    const StoredIndex origin = axes.position({});
    first_voxel_ = std::inner_product(origin.begin(), origin.end(), strides.begin(), std::uint64_t{0});
    step_ = turned(axes.spatial(strides, 0));
    for (const RawPart& part : layout_.parts) files_.add_part(part.path);
    // Among many, one that is missing or short costs only its own voxels. A stream is unpacked when it is
    // read.
    const RawPart& first = layout_.parts[0];
    if (layout_.parts.size() == 1) first.stream ? static_cast<void>(open_bytes(first.path)) : open_part(0);
    whole_stream_ = layout_.parts.size() == 1 && first.stream && first.offset >= 0 &&
                    axes.time_points() * axes.channels() == 1 &&
                    part_bytes_ + static_cast<std::uint64_t>(first.offset) <=
                        scratch_.max_whole_stream_bytes / (stored.half ? 2 : 1);
    if (!first.stream && !layout_.decode && fastest_ == 2) return;
    level.chunk = whole_stream_ ? level.shape : turned(band());
    level.chunk_bytes = static_cast<std::uint64_t>(level.chunk->product()) * stored.width();
    if (first.stream || layout_.decode) codec = first.stream ? name_of(first.stream->packing) : layout_.codec;
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    // A stream that cannot be unpacked is not tried again for each plane.
    if (layout_.parts.size() == 1) open_part(0);
    std::vector<Damage> damage = fastest_ == 2 ? read_planes(tile) : read_turned(tile);
    if (whole_stream_) stream_.reset();
    if (stored.big_endian) swap_byte_order({tile.data, tile.bytes()}, tile.width);
    return damage;
  }

 private:
  /// From the order in which the axes are served to that of the file, or back.
  VoxelCoord turned(VoxelCoord coord) const {
    std::swap(coord[fastest_], coord.x);
    return coord;
  }
  VoxelBox turned(const VoxelBox& box) const { return {turned(box.lo), turned(box.hi)}; }

  /// Unpacked bytes are stored in long segments, so a few voxels cost as much as whole rows do. In a file
  /// that is turned, it is deep enough for whole cache lines of the tile.
  VoxelCoord band() const {
    const VoxelCoord shape = turned(level.shape);
    const std::int64_t least = fastest_ == 0 ? std::min<std::int64_t>(shape.z, 32) : 1;
    const auto voxels = static_cast<std::int64_t>(kMiB / stored.width());
    const std::int64_t rows = std::clamp<std::int64_t>(voxels / least / shape.x, 1, shape.y);
    return {std::clamp<std::int64_t>(voxels / shape.x / shape.y, least, shape.z), rows,
            std::min(shape.x, voxels / least)};
  }

  std::vector<Damage> read_planes(const VoxelView& tile) {
    const VoxelCoord shape = turned(level.shape);
    return read_chunks({1, shape.y, shape.x}, tile.box,
                       [&](const VoxelBox& plane) { read_plane(plane & tile.box, tile); });
  }

  /// A band at a time, since the tile may be all of a stream.
  std::vector<Damage> read_turned(const VoxelView& tile) {
    return read_chunks(turned(band()), tile.box, [&](const VoxelBox& chunk) {
      const VoxelBox box = turned(chunk & tile.box);
      Buffer as_stored(static_cast<std::size_t>(box.count()) * tile.width);
      for (const Damage& damage : read_planes({as_stored.data(), box, tile.width}))
        throw Error(*damage.error);
      const auto width = static_cast<std::int64_t>(tile.width);
      gather_voxels(as_stored.data(),
                    turned(VoxelCoord{box.shape().y * box.shape().x * width, box.shape().x * width, width}),
                    tile, chunk & tile.box);
    });
  }

  void open_part(std::size_t index) {
    const RawPart& part = layout_.parts[index];
    files_.touch(part.path);
    if (stream_ && open_index_ == index) return;
    stream_.reset();
    const auto skipped = static_cast<std::uint64_t>(std::max<std::int64_t>(part.offset, 0));
    auto stream = layout_.decode  ? layout_.decode()
                  : !part.stream  ? open_bytes(part.path)
                  : whole_stream_ ? unpack_in_memory(part.path, *part.stream, skipped + part_bytes_, scratch_)
                                  : open_unpacked(part.path, *part.stream, scratch_);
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
      if (!layout_.decode && !layout_.parts[open_index_].stream)
        files_.touch(layout_.parts[open_index_].path, start_ + offset % part_bytes_, run.size());
      offset += run.size();
      out = out.subspan(run.size());
    }
  }

  void read_plane(const VoxelBox& plane, const VoxelView& tile) {
    const auto width = static_cast<std::int64_t>(tile.width);
    const VoxelCoord step = step_;
    const std::int64_t length = plane.shape().x;
    const std::int64_t rows = step.x == width && step.y == length * width ? plane.shape().y : 1;
    const VoxelCoord skipped = plane.lo * step;
    std::uint64_t offset = first_voxel_ + skipped.z + skipped.y + skipped.x;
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
  std::uint64_t part_bytes_;
  int fastest_ = 2;  // Of z, y and x, in the file.
  std::uint64_t first_voxel_ = 0;
  VoxelCoord step_;  // In bytes, and in the order of the file.
  std::unique_ptr<ByteStream> stream_;
  bool whole_stream_ = false;  // It is one chunk, and is not kept here.
  std::size_t open_index_ = 0;
  std::uint64_t start_ = 0;
  std::vector<std::byte> run_;
};

}  // namespace

void require_even_parts(const RawLayout& layout) {
  const std::size_t parts = layout.parts.size();
  std::uint64_t places = 1;
  for (std::size_t i = 0; i < layout.shape.size() && places < parts; ++i) places *= layout.shape[i];
  if (parts == 0 || (places != parts && layout.shape[0] % parts != 0))
    throw Error(ErrorCode::unreadable,
                fmt::format("its {} data files do not divide its sizes evenly", parts));
}

std::vector<std::string> numbered_names(const std::string& text) {
  constexpr std::size_t kMaxNumberedFiles = 100'000;
  static const std::regex kPattern(R"(([^%]*%0?\d?[diu][^%]*?)\s+(-?\d+)\s+(-?\d+)(\s+-?\d+)?(\s+\d+)?)");
  std::smatch match;
  if (text.size() > 1024 || !std::regex_match(text, match, kPattern)) return {text};
  const auto number = [&](int i) {
    return std::clamp<std::int64_t>(integer_in(match.str(i), "data file's count"), INT32_MIN, INT32_MAX);
  };
  const std::int64_t step = match[4].matched ? number(4) : 1;
  std::vector<std::string> names;
  for (std::int64_t i = number(2); step > 0 ? i <= number(3) : i >= number(3); i += step) {
    if (names.size() == kMaxNumberedFiles)
      throw Error(ErrorCode::over_limit, fmt::format("it names more than {} data files", kMaxNumberedFiles));
    names.push_back(fmt::sprintf(match.str(1), i));
  }
  return names;
}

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
  const auto stream =
      spec.offset || file_bytes != bytes ? as_stream(packing_of(read_head(spec.path, 16))) : std::nullopt;
  const std::uint64_t size = stream ? open_unpacked(spec.path, *stream, opening.scratch)->size() : file_bytes;
  // A wrong shape would give a volume of wrong voxels.
  if (!fits(size)) {
    throw Error(ErrorCode::bad_request,
                fmt::format("it has {} bytes, but {} voxels of {} take {}{}", size,
                            stored_shape_text(spec.shape), spec.dtype, bytes,
                            size > bytes && !spec.offset
                                ? ". If the rest is no mistake, say with --offset where they start"
                                : ""));
  }
  const RawPart part{spec.path, static_cast<std::int64_t>(spec.offset.value_or(0)), stream};
  return open_raw(opening, "raw", {spec.shape, stored, std::vector<AxisMeaning>(spec.shape.size()), {part}});
}

}  // namespace brickcache
