// PNG files as the slices of a volume. A pixel's samples are channels.
#include <fmt/format.h>

#include "cache/codec/picture.h"
#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/source/placement.h"
#include "cache/source/slices/folder.h"
#include "cache/store/byte_streams.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

std::string png_text(const PngFormat& format) {
  return fmt::format("{} x {}, with {} {} of {} bits", format.height, format.width, format.samples,
                     format.indexed ? "index" : "samples", format.bits);
}

class PngSlices final : public Array {
 public:
  PngSlices(Files& files, std::vector<std::string> paths, const PngFormat& format, std::size_t sample)
      : files_(files), paths_(std::move(paths)), format_(format), sample_(sample) {
    stored = stored_type('u', format.sample_bytes(), false);
    codec = "png";
    const VoxelCoord plane{1, static_cast<std::int64_t>(format.height),
                           static_cast<std::int64_t>(format.width)};
    level = {{std::ssize(paths_), plane.y, plane.x},
             plane,
             bytes_in({format.height, format.width, format.samples}, stored.width())};
    if (!format.indexed) return;
    const Buffer first = load(paths_[0]);
    std::ranges::copy(png_palette_of(first), std::back_inserter(palette_));
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    return read_chunks({1, level.shape.y, level.shape.x}, tile.box, [&](const VoxelBox& plane) {
      const std::string& path = paths_[static_cast<std::size_t>(plane.lo.z)];
      files_.touch(path);
      try {
        const Buffer bytes = load(path);
        if (const PngFormat own = png_format_of(bytes); own != format_)
          throw Error(ErrorCode::unreadable,
                      fmt::format("it is {}, but the first is {}", png_text(own), png_text(format_)));
        if (format_.indexed && !std::ranges::equal(png_palette_of(bytes), palette_))
          throw Error(ErrorCode::unreadable,
                      "it has another palette than the first, so its indices mean other values: "
                      "ImageMagick's mogrify -type Grayscale converts all");
        paste_pixels(
            plane.shape(), format_.samples, sample_, [&](Bytes out) { decode_png(bytes, out); }, plane, tile);
      } catch (const Error& error) {
        throw Error(error.code() == ErrorCode::not_found ? ErrorCode::unreadable : error.code(),
                    fmt::format("cannot read slice {} in {}: {}", plane.lo.z, path, error.what()));
      }
    });
  }

 private:
  Buffer load(const std::string& path) const {
    const auto file = open_bytes(path);
    // Beyond that, it can only be a slice of another size.
    Buffer bytes(std::min(file->size(), 2 * level.chunk_bytes + 16 * kMiB));
    file->read(0, bytes);
    return bytes;
  }

  Files& files_;
  std::vector<std::string> paths_;
  PngFormat format_;
  std::size_t sample_;
  std::vector<std::byte> palette_;
};

}  // namespace

Source open_png_slices(const Opening& opening, std::vector<std::string> paths) {
  refuse_array_name(opening.spec);
  if (!opening.spec.close_gaps) require_even_numbers(paths);
  for (const std::string& path : paths) opening.files.add_part(path, false);
  const std::string head = read_head(paths[0], kPngHeaderBytes);
  const PngFormat format = png_format_of(std::as_bytes(std::span(head)));
  const Axes axes({paths.size(), format.samples, format.height, format.width}, opening.spec, "?c??");
  if (axes.names() != "zcyx")
    throw Error(ErrorCode::bad_request, "the files say which axis is which: leave out --axes");
  Source source;
  source.info.format = paths.size() > 1 ? "PNG slices" : "PNG";
  describe_axes(source.info, opening.spec, axes, std::vector<AxisMeaning>(4));
  if (format.indexed) source.info.note = "Its voxels are the numbers of colours in a palette.";
  source.add_level(
      std::make_unique<PngSlices>(opening.files, std::move(paths), format, opening.spec.channel));
  return source;
}

}  // namespace brickcache
