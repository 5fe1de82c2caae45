#include "cache/source/tiff/stack.h"

#include <fmt/format.h>

#include <numeric>

#include "cache/source/chunked.h"
#include "cache/source/raw/raw_array.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kMaxTiffSlices = 1 << 20;

/// The levels of a stack share one open file.
class TiffSlices {
 public:
  TiffSlices(Files& files, std::vector<TiffPlane> planes, const TiffStack& stack)
      : files_(files),
        planes_(std::move(planes)),
        counts_thumbnails_(stack.counts_thumbnails),
        check_(stack.check),
        walked_(stack.walked) {
    for (const TiffPlane& plane : planes_) {
      if (!plane.path.empty()) files.add_part(plane.path);
    }
  }

  Files& files() const { return files_; }
  std::int64_t count() const { return std::ssize(planes_); }

  std::uint16_t sample(std::int64_t z) const { return planes_[static_cast<std::size_t>(z)].sample; }

  TiffFile& go_to(std::int64_t z, std::size_t level) {
    const TiffPlane& plane = planes_[static_cast<std::size_t>(z)];
    if (plane.path.empty()) throw Error(ErrorCode::unreadable, fmt::format("it has no page for slice {}", z));
    files_.touch(plane.path);
    // One that failed part of the way is not used again.
    std::unique_ptr<TiffFile> file = std::move(file_);
    if (!file || file->path() != plane.path) {
      file = std::make_unique<TiffFile>(plane.path, plane.path == walked_.first ? walked_.second : nullptr);
      check_(*file);
    }
    const std::vector<std::uint64_t>& pages = file->pages(counts_thumbnails_);
    const bool only = plane.page == TiffPlane::kOnlyPage;
    if (only && pages.size() > 1)
      throw Error(
          ErrorCode::unsupported,
          fmt::format("{} has {} pages, so it is no slice: open that file itself", plane.path, pages.size()));
    if (!only && plane.page >= pages.size())
      throw Error(ErrorCode::unreadable, fmt::format("{} has {} pages, but slice {} should be page {}",
                                                     plane.path, pages.size(), z, plane.page + 1));
    file->go_to(pages[only ? 0 : plane.page], level);
    file_ = std::move(file);
    return *file_;
  }

 private:
  Files& files_;
  std::vector<TiffPlane> planes_;
  bool counts_thumbnails_;
  std::function<void(const TiffFile&)> check_;
  std::pair<std::string, TiffFile::SharedPages> walked_;
  std::unique_ptr<TiffFile> file_;
};

class TiffArray final : public Array {
 public:
  TiffArray(std::shared_ptr<TiffSlices> slices, std::size_t index)
      : slices_(std::move(slices)), index_(index) {
    const TiffFile& first = slices_->go_to(0, index);
    format_ = first.format();
    stored = format_.stored;
    codec = first.codec();
    level.shape = {slices_->count(), format_.height, format_.width};
    // Thin strips are read many together, rather than turn the page for each.
    VoxelCoord chunk = first.piece_shape();
    const auto bytes = [&] {
      return bytes_in(
          {static_cast<std::uint64_t>(chunk.y), static_cast<std::uint64_t>(chunk.x), format_.samples},
          stored.width());
    };
    if (first.only_codec()) stream_bytes = bytes();
    while (bytes() < 128 * kKiB && chunk.y < format_.height) chunk.y *= 2;
    level.chunk = chunk;
    level.chunk_bytes = bytes();
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    return read_chunks(level.chunk.value_or(level.shape), tile.box, [&](const VoxelBox& chunk) {
      go_to(chunk.lo.z).read(slices_->sample(chunk.lo.z), chunk & tile.box, tile, slices_->files());
    });
  }

  bool hand_over(const VoxelBox& tile, TilePacker& packer) override {
    for (std::int64_t z = tile.lo.z; z < tile.hi.z; ++z) {
      const VoxelBox plane{{z, tile.lo.y, tile.lo.x}, {z + 1, tile.hi.y, tile.hi.x}};
      if (!go_to(z).hand_over(slices_->sample(z), plane, packer, slices_->files())) return false;
    }
    return true;
  }

 private:
  TiffFile& go_to(std::int64_t z) {
    TiffFile& file = slices_->go_to(z, index_);
    if (file.format() != format_ || slices_->sample(z) >= format_.samples) {
      throw Error(ErrorCode::unreadable,
                  fmt::format("slice {} in {} is {}, but the first is {}", z, file.path(),
                              to_string(file.format()), to_string(format_)));
    }
    return file;
  }

  std::shared_ptr<TiffSlices> slices_;
  std::size_t index_;

  PageFormat format_;
};

}  // namespace

TiffStack stack_like(const TiffFile& file, std::uint64_t slices, std::uint64_t first_page) {
  const std::string unit = file.pixel_unit();
  auto [y, x] = file.pixel_size();
  // What a program writes that knows of no size.
  if (x == y && (unit == "inch" || (unit.empty() && x == 1))) x = y = NAN;
  TiffStack stack{
      "TIFF",
      file.format(),
      {slices},
      {{"z", NAN, 0, unit}},
      {{{"y", y, 0, unit}, {"x", x, 0, unit}}},
      [path = file.path(), first_page](std::uint64_t index) { return TiffPlane{path, first_page + index}; }};
  stack.walked = {file.path(), file.known_pages()};
  return stack;
}

Source open_tiff_run(const Opening& opening, const TiffStack& stack, const TiffFile& file) {
  const auto offset = file.raw_offset();
  if (!offset) {
    throw Error(ErrorCode::unreadable,
                fmt::format("its description gives {} planes, but it has 1 page", bytes_in(stack.shape, 1)));
  }
  const PageFormat& page = stack.page;
  RawLayout layout{stack.shape, page.stored, stack.axes, {{file.path(), static_cast<std::int64_t>(*offset)}}};
  layout.stored.big_endian = file.big_endian();
  layout.shape.insert(layout.shape.end(),
                      {static_cast<std::uint64_t>(page.height), static_cast<std::uint64_t>(page.width)});
  layout.axes.insert(layout.axes.end(), stack.in_page.begin(), stack.in_page.end());
  if (page.samples > 1) {
    const std::ptrdiff_t from_end = file.planar() ? 2 : 0;
    layout.shape.insert(layout.shape.end() - from_end, page.samples);
    layout.axes.insert(layout.axes.end() - from_end, stack.samples);
  }
  return open_raw(opening, stack.format, std::move(layout));
}

Source open_tiff_stack(const Opening& opening, TiffStack stack) {
  const PageFormat page = stack.page;
  std::size_t sample_axis =
      stack.samples.name == "c" ? declared_axes(stack.axes).find('c') : std::string::npos;
  if (sample_axis == std::string::npos && page.samples > 1) {
    sample_axis = stack.shape.size();
    stack.shape.push_back(1);
    stack.axes.push_back(stack.samples);
  }
  bytes_in(stack.shape, page.samples);
  const StoredIndex strides = strides_of(stack.shape, 1);
  if (page.samples > 1) stack.shape[sample_axis] *= page.samples;
  stack.shape.insert(stack.shape.end(),
                     {static_cast<std::uint64_t>(page.height), static_cast<std::uint64_t>(page.width)});
  stack.axes.insert(stack.axes.end(), stack.in_page.begin(), stack.in_page.end());
  const Axes axes(stack.shape, opening.spec, declared_axes(stack.axes));
  if (!axes.names().ends_with("yx"))
    throw Error(ErrorCode::bad_request, "--axes must end in yx for a TIFF file");
  const auto slices = static_cast<std::uint64_t>(axes.spatial(stack.shape, 1).z);
  if (slices > kMaxTiffSlices)
    throw Error(ErrorCode::over_limit, fmt::format("it has more than {} slices", kMaxTiffSlices));

  std::vector<TiffPlane> planes(slices);
  for (std::size_t z = 0; z < slices; ++z) {
    std::uint16_t sample = 0;
    StoredIndex at = axes.position({static_cast<std::int64_t>(z), 0, 0});
    if (page.samples > 1)
      sample = static_cast<std::uint16_t>(std::exchange(at[sample_axis], at[sample_axis] / page.samples) %
                                          page.samples);
    planes[z] = stack.plane(std::inner_product(strides.begin(), strides.end(), at.begin(), std::uint64_t{0}));
    planes[z].sample = sample;
  }
  Source source;
  source.info.format = stack.format;
  describe_axes(source.info, opening.spec, axes, stack.axes);
  const auto shared = std::make_shared<TiffSlices>(opening.files, std::move(planes), stack);
  const TiffFile& first = shared->go_to(0, 0);
  if (first.format() != page) {
    throw Error(ErrorCode::unreadable, fmt::format("slice 0 in {} is {}, but the image is {}", first.path(),
                                                   to_string(first.format()), to_string(page)));
  }
  source.info.missing_value = first.no_data();
  if (page.stored.type == VoxelType::float32)
    source.info.missing_value = static_cast<float>(source.info.missing_value);
  // Only OME says what a page's sub-images are.
  const std::size_t levels = 1 + (stack.counts_thumbnails ? first.smaller_copies() : 0);
  for (std::size_t index = 0; index < levels; ++index) {
    auto array = std::make_unique<TiffArray>(shared, index);
    array->level.scale = {1, static_cast<double>(page.height) / static_cast<double>(array->level.shape.y),
                          static_cast<double>(page.width) / static_cast<double>(array->level.shape.x)};
    source.add_level(std::move(array));
  }
  return source;
}

}  // namespace brickcache
