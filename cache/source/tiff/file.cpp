#include "cache/source/tiff/file.h"

#include <fmt/format.h>
#include <tiffio.h>

#include <bit>
#include <cmath>
#include <cstdio>

#include "cache/codec/shuffle.h"
#include "cache/source/chunked.h"
#include "cache/source/tiff/tags.h"
#include "proto/byte_size.h"
#include "util/text.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxTiffDescriptionBytes = 64 << 20;

/// libtiff's first complaint since it was last cleared. A reader has one thread.
std::string& tiff_complaint() {
  static std::string text;
  return text;
}

void keep_complaint(const char* /*module*/, const char* format, va_list arguments) {
  std::array<char, 400> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  if (tiff_complaint().empty()) tiff_complaint() = text.data();
}

/// Its complaint about a tag that it could not read, and without which the pages would be taken for another
/// volume.
std::string& lost_tag() {
  static std::string text;
  return text;
}

/// These only draw a warning. A JPEG stream that is cut short is filled with grey, and a fax line with white.
void keep_grave_warning(const char* module, const char* format, va_list arguments) {
  if (module != nullptr &&
      (std::string_view(module) == "JPEGLib" || std::string_view(module).starts_with("Fax")))
    return keep_complaint(module, format, arguments);
  std::array<char, 400> buffer{};
  std::vsnprintf(buffer.data(), buffer.size(), format, arguments);
  const std::string_view text = buffer.data();
  if (text.ends_with("\"ImageDescription\"; tag ignored") || text.ends_with("\"SubIFD\"; tag ignored"))
    lost_tag() = text;
}

template <class Value>
Value tiff_tag(TIFF* file, std::uint32_t tag) {
  Value value{};
  TIFFGetFieldDefaulted(file, tag, &value);
  return value;
}

}  // namespace

std::string to_string(const PageFormat& format) {
  return fmt::format("{} x {}, {} x {}{}", format.height, format.width, format.samples,
                     format.packed_bits > 0 ? fmt::format("{}-bit ", format.packed_bits) : "",
                     format.stored.half ? "float16" : traits_of(format.stored.type).name);
}

TiffFile::TiffFile(const std::string& path, SharedPages pages) : path_(path), pages_(std::move(pages)) {
  TIFFSetErrorHandler(keep_complaint);
  TIFFSetWarningHandler(keep_grave_warning);
  lost_tag().clear();
  tiff_complaint().clear();
  // Not mapped, since a file that is cut short would then crash the reader.
  TIFF* opened = TIFFOpen(path.c_str(), "rmO");
  if (opened == nullptr) fail("open");
  tiff_ = {opened, TIFFClose};
  const char* description = "";
  TIFFGetField(opened, TIFFTAG_IMAGEDESCRIPTION, &description);
  if (!lost_tag().empty() || std::strlen(description) > kMaxTiffDescriptionBytes) {
    const bool damaged = lost_tag().starts_with("IO error") || lost_tag().starts_with("Inco");
    throw Error(damaged ? ErrorCode::unreadable : ErrorCode::over_limit,
                fmt::format("the description in {} is damaged, or longer than {}: {}", path,
                            size_text(kMaxTiffDescriptionBytes), lost_tag()));
  }
}

void TiffFile::fail(const std::string& action) const {
  const std::string cause = std::exchange(tiff_complaint(), "");
  throw Error(ErrorCode::unreadable, fmt::format("cannot {} {}: {}", action, path_,
                                                 cause.empty() ? "it is damaged or truncated" : cause));
}

const std::vector<std::uint64_t>& TiffFile::pages(bool with_thumbnails) {
  if (!pages_) pages_ = std::make_shared<TiffPages>(path_);
  return with_thumbnails || pages_->full.empty() ? pages_->all : pages_->full;
}

void TiffFile::go_to(std::uint64_t page, std::size_t level) {
  tiff_complaint().clear();
  if (TIFFCurrentDirOffset(tiff_.get()) != page && TIFFSetSubDirectory(tiff_.get(), page) == 0)
    fail("read a page of");
  if (level == 0) return;
  std::uint16_t count = 0;
  const std::uint64_t* offsets = nullptr;
  if (TIFFGetField(tiff_.get(), TIFFTAG_SUBIFD, &count, &offsets) == 0 || level > count)
    fail("find a smaller copy of a page of");
  go_to(offsets[level - 1]);
}

std::uint64_t TiffFile::present_page() const {
  return TIFFCurrentDirOffset(tiff_.get());
}

std::size_t TiffFile::smaller_copies() const {
  std::uint16_t count = 0;
  const std::uint64_t* offsets = nullptr;
  return TIFFGetField(tiff_.get(), TIFFTAG_SUBIFD, &count, &offsets) == 0 ? 0 : count;
}

PageFormat TiffFile::format() const {
  const auto small = [&](std::uint32_t tag) { return tiff_tag<std::uint16_t>(tiff_.get(), tag); };
  const auto large = [&](std::uint32_t tag) { return tiff_tag<std::uint32_t>(tiff_.get(), tag); };
  const unsigned bits = small(TIFFTAG_BITSPERSAMPLE);
  const unsigned kind = small(TIFFTAG_SAMPLEFORMAT);
  const bool packed = bits % 8 != 0;
  if (packed &&
      (bits > 32 || (kind != SAMPLEFORMAT_UINT && kind != SAMPLEFORMAT_INT && kind != SAMPLEFORMAT_VOID)))
    throw Error(ErrorCode::unsupported,
                fmt::format("{}-bit TIFF samples of this kind are not supported", bits));
  if (large(TIFFTAG_IMAGEDEPTH) > 1)
    throw Error(ErrorCode::unsupported, "TIFF pages with an ImageDepth are not supported");
  if (TIFFIsCODECConfigured(small(TIFFTAG_COMPRESSION)) == 0)
    throw Error(ErrorCode::unsupported,
                fmt::format("TIFF compression {} is not supported", small(TIFFTAG_COMPRESSION)));
  if (small(TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_YCBCR) {
    if (small(TIFFTAG_COMPRESSION) != COMPRESSION_JPEG)
      throw Error(ErrorCode::unsupported, "YCbCr TIFF pages are not supported");
    TIFFSetField(tiff_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
  }
  const char letter = kind == SAMPLEFORMAT_IEEEFP ? 'f'
                      : kind == SAMPLEFORMAT_INT  ? 'i'
                      : kind > SAMPLEFORMAT_VOID  ? 'c'
                                                  : 'u';
  return {large(TIFFTAG_IMAGELENGTH), large(TIFFTAG_IMAGEWIDTH), small(TIFFTAG_SAMPLESPERPIXEL),
          stored_type(letter, packed ? std::bit_ceil(bits / 8 + 1) : bits / 8, false), packed ? bits : 0};
}

std::string TiffFile::description() const {
  const char* text = tiff_tag<const char*>(tiff_.get(), TIFFTAG_IMAGEDESCRIPTION);
  return text == nullptr ? "" : text;
}

std::string TiffFile::codec() const {
  const TIFFCodec* codec = TIFFFindCODEC(tiff_tag<std::uint16_t>(tiff_.get(), TIFFTAG_COMPRESSION));
  return codec == nullptr ? "unknown" : lower_case(codec->name);
}

VoxelCoord TiffFile::piece_shape() const {
  const auto large = [&](std::uint32_t tag) {
    return std::int64_t{tiff_tag<std::uint32_t>(tiff_.get(), tag)};
  };
  const VoxelCoord shape =
      TIFFIsTiled(tiff_.get()) != 0
          ? VoxelCoord{1, large(TIFFTAG_TILELENGTH), large(TIFFTAG_TILEWIDTH)}
          : VoxelCoord{1, std::min(large(TIFFTAG_ROWSPERSTRIP), large(TIFFTAG_IMAGELENGTH)),
                       large(TIFFTAG_IMAGEWIDTH)};
  if (shape.y < 1 || shape.x < 1) fail("find the strips of");
  return shape;
}

std::array<double, 2> TiffFile::pixel_size() const {
  const auto along = [&](std::uint32_t tag) {
    float per_unit = 0;
    return TIFFGetField(tiff_.get(), tag, &per_unit) != 0 && per_unit > 0 ? 1.0 / per_unit : NAN;
  };
  return {along(TIFFTAG_YRESOLUTION), along(TIFFTAG_XRESOLUTION)};
}

std::string TiffFile::pixel_unit() const {
  const auto unit = tiff_tag<std::uint16_t>(tiff_.get(), TIFFTAG_RESOLUTIONUNIT);
  return unit == RESUNIT_CENTIMETER ? "centimeter" : unit == RESUNIT_INCH ? "inch" : "";
}

std::optional<std::uint64_t> TiffFile::raw_offset() const {
  if (codec() != "none" || TIFFIsTiled(tiff_.get()) != 0 || format().packed_bits > 0) return std::nullopt;
  return TIFFGetStrileOffset(tiff_.get(), 0);
}

bool TiffFile::big_endian() const {
  return TIFFIsBigEndian(tiff_.get()) != 0;
}

bool TiffFile::planar() const {
  return tiff_tag<std::uint16_t>(tiff_.get(), TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
}

double TiffFile::no_data() const {
  const std::string text = TiffTags(path_, present_page()).text(TIFFTAG_GDAL_NODATA);
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return end == text.c_str() ? NAN : value;
}

/// Writers leave out tiles, and GDAL strips too. Any other strip like that is of a write that was cut off.
bool TiffFile::may_be_unwritten(std::uint32_t piece) const {
  const TiffTags tags(path_, present_page());
  constexpr std::uint16_t kGeoKeys = 34735;
  // libtiff pads a table that is too short with zeros.
  if (TIFFIsTiled(tiff_.get()) != 0)
    return piece < std::min(tags.count(TIFFTAG_TILEOFFSETS), tags.count(TIFFTAG_TILEBYTECOUNTS));
  return piece < std::min(tags.count(TIFFTAG_STRIPOFFSETS), tags.count(TIFFTAG_STRIPBYTECOUNTS)) &&
         tags.count(kGeoKeys) + tags.count(TIFFTAG_GDAL_METADATA) + tags.count(TIFFTAG_GDAL_NODATA) > 0;
}

void TiffFile::fill_unwritten_piece(Bytes piece) {
  const StoredType stored = format().stored;
  const bool marked = TiffTags(path_, present_page()).count(TIFFTAG_GDAL_NODATA) > 0;
  const double value = marked ? no_data() : 0;
  with_voxel_type(stored.type, [&]<class Voxel>(Voxel voxel) {
    using Limits = std::numeric_limits<Voxel>;
    const bool fits = Limits::is_integer ? value >= static_cast<double>(Limits::min()) &&
                                               value < std::ldexp(1, Limits::digits)
                                         : true;
    if (!fits || (stored.half && value != 0)) fail("fill an unwritten part of");
    voxel = static_cast<Voxel>(value);
    for (std::size_t at = 0; at < piece.size(); at += sizeof voxel)
      std::memcpy(&piece[at], &voxel, sizeof voxel);
  });
}

void TiffFile::for_each_piece(std::uint16_t sample, const VoxelBox& region, Files& files,
                              const std::function<void(const Piece&)>& visit) {
  const bool planar = this->planar();
  const bool tiled = TIFFIsTiled(tiff_.get()) != 0;
  const PageFormat page = format();
  const auto width = static_cast<std::int64_t>(page.stored.width());
  const Grid<VoxelUnit> pieces{piece_shape()};
  const std::int64_t pixel_bytes = width * (planar ? 1 : page.samples);
  const VoxelCoord strides{0, pieces.step.x * pixel_bytes, pixel_bytes};
  if (static_cast<double>(pieces.step.y) * static_cast<double>(strides.y) > kMaxChunkBytes)
    fail("hold a strip of");
  pieces.cells_touching(region).for_each([&](VoxelCoord at) {
    const VoxelBox box = pieces.cell(at);
    const auto x = static_cast<std::uint32_t>(box.lo.x);
    const auto y = static_cast<std::uint32_t>(box.lo.y);
    const std::uint16_t plane = planar ? sample : 0;
    const std::uint32_t index =
        tiled ? TIFFComputeTile(tiff_.get(), x, y, 0, plane) : TIFFComputeStrip(tiff_.get(), y, plane);
    const VoxelBox part = box & region;
    const VoxelCoord skipped = (part.lo - box.lo) * strides;
    tiff_complaint().clear();
    const Piece piece{index,
                      box,
                      (tiled ? pieces.step.y : std::min(box.hi.y, page.height) - box.lo.y) * strides.y,
                      part,
                      skipped.y + skipped.x + (planar ? 0 : sample * width),
                      strides,
                      TIFFGetStrileOffset(tiff_.get(), index),
                      TIFFGetStrileByteCount(tiff_.get(), index)};
    files.touch(path_, piece.offset, piece.stored_bytes);
    visit(piece);
  });
}

void TiffFile::read(std::uint16_t sample, const VoxelBox& region, const VoxelView& tile, Files& files) {
  const bool tiled = TIFFIsTiled(tiff_.get()) != 0;
  const bool compressed = tiff_tag<std::uint16_t>(tiff_.get(), TIFFTAG_COMPRESSION) != COMPRESSION_NONE;
  const PageFormat page = format();
  const auto width = static_cast<std::int64_t>(tile.width);
  for_each_piece(sample, region, files, [&](const Piece& piece) {
    const auto bytes = static_cast<std::size_t>(piece.bytes);
    const bool in_place = piece.strides.x == width && piece.box.shape().x == tile.box.shape().x &&
                          piece.part.count() * width == piece.bytes;
    Buffer buffer(in_place ? 0 : bytes);
    const Bytes decoded = in_place ? Bytes(tile.at(piece.part.lo), bytes) : buffer;
    // Rows of packed samples end on a whole byte.
    const std::int64_t row_samples = piece.strides.y / width;
    Buffer packed(static_cast<std::size_t>(piece.bytes / piece.strides.y *
                                           ceil_div(row_samples * page.packed_bits, 8)));
    const Bytes target = page.packed_bits > 0 ? packed : decoded;
    // libtiff reads an uncompressed strip without a look at its length, and one that was never written from
    // offset 0.
    if (piece.offset == 0 && piece.stored_bytes == 0 && tiff_complaint().empty() &&
        may_be_unwritten(piece.index)) {
      fill_unwritten_piece(decoded);
    } else if (piece.offset == 0 || std::cmp_less(piece.stored_bytes, compressed ? 1 : target.size()) ||
               (tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(
                   tiff_.get(), piece.index, target.data(), std::ssize(target)) != std::ssize(target) ||
               !tiff_complaint().empty()) {
      fail(fmt::format("read rows {} to {} of slice {} in", piece.box.lo.y, piece.box.hi.y, piece.box.lo.z));
    } else if (page.packed_bits > 0) {
      unpack_samples(packed, page.packed_bits, static_cast<std::size_t>(row_samples), page.stored.type,
                     decoded);
    }
    if (!in_place) gather_voxels(&decoded[piece.first], piece.strides, tile, piece.part);
  });
}

std::optional<Codec> TiffFile::only_codec() const {
  const auto small = [&](std::uint32_t tag) { return tiff_tag<std::uint16_t>(tiff_.get(), tag); };
  const unsigned compression = small(TIFFTAG_COMPRESSION);
  const bool zlib = compression == COMPRESSION_ADOBE_DEFLATE || compression == COMPRESSION_DEFLATE;
  if ((!zlib && compression != COMPRESSION_ZSTD) || small(TIFFTAG_PREDICTOR) != PREDICTOR_NONE ||
      small(TIFFTAG_FILLORDER) != FILLORDER_MSB2LSB || format().packed_bits > 0)
    return std::nullopt;
  return Codec{zlib ? Codec::Kind::zlib : Codec::Kind::zstd, codec()};
}

bool TiffFile::hand_over(std::uint16_t sample, const VoxelBox& region, TilePacker& packer, Files& files) {
  const std::optional<Codec> codec = only_codec();
  if (!codec) return false;
  const auto read_raw = TIFFIsTiled(tiff_.get()) != 0 ? TIFFReadRawTile : TIFFReadRawStrip;
  for_each_piece(sample, region, files, [&, chain = &*codec](const Piece& piece) {
    const auto bytes = static_cast<std::uint64_t>(piece.bytes);
    Buffer stored(piece.offset == 0 || piece.stored_bytes > 2 * bytes + kKiB ? 0 : piece.stored_bytes);
    if (stored.empty() ||
        read_raw(tiff_.get(), piece.index, stored.data(), std::ssize(stored)) != std::ssize(stored) ||
        !tiff_complaint().empty())
      fail("read a strip of");
    packer.add({stored,
                {chain},
                bytes,
                big_endian(),
                piece.part,
                static_cast<std::uint64_t>(piece.first),
                piece.strides});
  });
  return true;
}

}  // namespace brickcache
