#include "cache/source/dicom/pixels.h"

#include <fmt/format.h>

#include <cstring>

#include "cache/codec/run_length.h"
#include "cache/codec/shuffle.h"
#include "proto/byte_size.h"
#include "proto/error.h"
#include "util/vectorised.h"

namespace brickcache {
namespace {

constexpr std::string_view kImplicitSyntax = "1.2.840.10008.1.2";
constexpr std::string_view kExplicitSyntax = "1.2.840.10008.1.2.1";
constexpr std::string_view kBigEndianSyntax = "1.2.840.10008.1.2.2";
constexpr std::string_view kRunLengthSyntax = "1.2.840.10008.1.2.5";
constexpr std::string_view kJpegFamily = "1.2.840.10008.1.2.4.";
constexpr std::uint32_t kUndefinedLength = UINT32_MAX;

bool is_plain(std::string_view syntax) {
  return syntax == kImplicitSyntax || syntax == kExplicitSyntax || syntax == kBigEndianSyntax;
}

[[noreturn]] void damaged_pixels(const std::string& how) {
  throw Error(ErrorCode::unreadable, how);
}

/// Old files keep overlays in the other bits, and a signed pixel need not fill them with its sign.
template <class Sample>
[[gnu::always_inline]] inline void keep_low_bits(Bytes samples, unsigned bits) {
  const unsigned unused = 8 * sizeof(Sample) - bits;
  for (std::byte* at = samples.data(); at != samples.data() + samples.size(); at += sizeof(Sample)) {
    Sample sample = 0;
    std::memcpy(&sample, at, sizeof sample);
    sample = static_cast<Sample>(static_cast<Sample>(sample << unused) >> unused);
    std::memcpy(at, &sample, sizeof sample);
  }
}

BRICKCACHE_VECTORISED void keep_stored_bits(Bytes samples, unsigned allocated, unsigned bits,
                                            bool is_signed) {
  if (allocated == 8)
    is_signed ? keep_low_bits<std::int8_t>(samples, bits) : keep_low_bits<std::uint8_t>(samples, bits);
  if (allocated == 16)
    is_signed ? keep_low_bits<std::int16_t>(samples, bits) : keep_low_bits<std::uint16_t>(samples, bits);
  if (allocated == 32)
    is_signed ? keep_low_bits<std::int32_t>(samples, bits) : keep_low_bits<std::uint32_t>(samples, bits);
}

/// Decoders fill out a stream that is cut short. All three kinds end in this marker, and perhaps in padding.
bool has_jpeg_end(std::string_view stream) {
  return stream.substr(stream.size() - std::min<std::size_t>(stream.size(), 10)).find("\xff\xd9") !=
         std::string_view::npos;
}

}  // namespace

bool is_known_syntax(const std::string& syntax) {
  return syntax.empty() || is_plain(syntax) || syntax == kRunLengthSyntax ||
         dicom_library().can_decode(syntax);
}

std::string name_of_syntax(const std::string& syntax) {
  if (is_plain(syntax)) return "none";
  if (syntax == kRunLengthSyntax) return "rle";
  const std::string number = syntax.starts_with(kJpegFamily) ? syntax.substr(kJpegFamily.size()) : "";
  const std::map<std::string, const char*> names{{"57", "jpeg-lossless"}, {"70", "jpeg-lossless"},
                                                 {"80", "jpeg-ls"},       {"81", "jpeg-ls"},
                                                 {"90", "jpeg2000"},      {"91", "jpeg2000"}};
  return names.contains(number) ? names.at(number) : "jpeg";
}

std::string refusal_of_syntax(const std::string& syntax, const FrameFormat& format) {
  if (!is_known_syntax(syntax)) {
    const bool is_uid = syntax.size() <= 64 && syntax.find_first_not_of("0123456789.") == std::string::npos;
    return fmt::format("the transfer syntax {} is not supported: pydicom's decompress converts most",
                       is_uid ? syntax : "that it names");
  }
  if (is_plain(syntax) && format.samples > 1 && format.photometric.starts_with("YBR_") &&
      format.photometric != "YBR_FULL")
    return "its colours are subsampled: pydicom's convert_color_space makes RGB of them";
  return "";
}

bool find_pixels(DicomFile& file, const DicomBytes& bytes) {
  using namespace std::string_view_literals;
  // The tag, then a type in four bytes unless that is implicit, then the length.
  std::array<char, 12> start{};
  if (file.pixel_offset < start.size()) return false;
  bytes.read(file.pixel_offset - start.size(), std::as_writable_bytes(std::span(start)));
  const bool big_endian = file.syntax == kBigEndianSyntax;
  const std::string_view tag = big_endian ? "\x7f\xe0\x00\x10"sv : "\xe0\x7f\x10\x00"sv;
  const std::string_view text(start.data(), start.size());
  if (!text.starts_with(tag) && text.substr(4, 4) != tag) return false;
  ConstBytes length = std::as_bytes(std::span(start)).last(4);
  file.pixel_bytes =
      static_cast<std::uint32_t>((big_endian ? take_big_endian : take_little_endian)(length, 4));
  file.swapped_pairs = big_endian && text.substr(4, 2) == "OW";
  return true;
}

DicomPixels::DicomPixels(std::shared_ptr<const DicomFile> file, Files& files)
    : file_(std::move(file)), files_(files), bytes_(file_->path) {
  const std::uint64_t has = file_->pixel_bytes;
  if (is_plain(file_->syntax) == (has == kUndefinedLength))
    damaged_pixels("its pixels are not stored as its transfer syntax says");
  if (has == kUndefinedLength) {
    find_fragments();
  } else if (const std::uint64_t needed = file_->format.bytes() * file_->frames.size();
             has != needed && has != round_up(needed, 2)) {
    damaged_pixels(
        fmt::format("it has {} bytes of pixels, where its rows, columns and frames need {}", has, needed));
  }
}

void DicomPixels::read_file(std::uint64_t offset, Bytes out) {
  bytes_.read(offset, out);
  if (!file_->deflated) files_.touch(file_->path, offset, out.size());
}

/// The first item is a table of where the frames start, which may be empty. A frame is one or more of the
/// others.
void DicomPixels::find_fragments() {
  constexpr std::uint64_t kItem = 0xe000fffe;
  constexpr std::uint64_t kEnd = 0xe0ddfffe;
  std::vector<Fragment> items;
  std::vector<bool> starts_image;
  for (std::uint64_t at = file_->pixel_offset;; at = items.back().offset + items.back().bytes) {
    std::array<std::byte, 12> start{};
    read_file(at, Bytes(start).first(at + start.size() <= bytes_.size() ? start.size() : 8));
    ConstBytes rest = start;
    const auto [tag, bytes, marker] =
        std::array{take_little_endian(rest, 4), take_little_endian(rest, 4), take_big_endian(rest, 4)};
    if (tag == kEnd && !items.empty()) break;
    if (tag != kItem || items.size() == 1 << 22) damaged_pixels("its list of fragments is damaged");
    items.push_back({at + 8, bytes});
    starts_image.push_back(marker >> 8 == 0xffd8ff || marker == 0xff4fff51);
  }
  const std::size_t frames = file_->frames.size();
  for (std::size_t i = 1; i < items.size(); ++i) {
    if (i == 1 || (frames > 1 && (items.size() - 1 == frames || starts_image[i]))) fragments_.emplace_back();
    fragments_.back().push_back(items[i]);
  }
  if (fragments_.size() != frames)
    damaged_pixels(fmt::format("it should have {} frames, and has {}", frames, fragments_.size()));
}

void DicomPixels::read_plain(std::size_t frame, Bytes out) {
  const FrameFormat& format = file_->format;
  const std::size_t width = format.bits_allocated / 8;
  Buffer planes(file_->planar && format.samples > 1 ? out.size() : 0);
  const Bytes target = planes.empty() ? out : planes;
  const std::uint64_t start = frame * out.size();
  if (file_->swapped_pairs && width == 1) {
    Buffer words(round_up(start % 2 + out.size(), 2));
    read_file(file_->pixel_offset + start - start % 2, words);
    swap_byte_order(words, 2);
    std::copy_n(&words[start % 2], out.size(), target.begin());
  } else {
    read_file(file_->pixel_offset + start, target);
  }
  if (file_->syntax == kBigEndianSyntax && width > 1) swap_byte_order(target, width);
  for (std::size_t i = 0, pixels = planes.size() / width / format.samples; i < pixels * format.samples; ++i)
    std::memcpy(&out[i * width], &planes[(i % format.samples * pixels + i / format.samples) * width], width);
}

void DicomPixels::read_compressed(std::size_t frame, Bytes out) {
  std::string stream;
  for (const Fragment& fragment : fragments_[frame]) {
    if (stream.size() + fragment.bytes > 4 * out.size() + kMiB)
      damaged_pixels("a frame is too long for its pixels");
    stream.resize(stream.size() + fragment.bytes);
    read_file(fragment.offset, std::as_writable_bytes(std::span(stream).last(fragment.bytes)));
  }
  const FrameFormat& format = file_->format;
  if (file_->syntax == kRunLengthSyntax)
    return decode_dicom_rle(std::as_bytes(std::span(stream)), format.samples, format.bits_allocated / 8, out);
  if (!has_jpeg_end(stream) || !dicom_library().decode(file_->syntax, format, stream,
                                                       {reinterpret_cast<char*>(out.data()), out.size()}))
    damaged_pixels(fmt::format("its {} stream is damaged, or has other pixels than its header",
                               name_of_syntax(file_->syntax)));
}

void DicomPixels::read(std::size_t frame, Bytes out) {
  fragments_.empty() ? read_plain(frame, out) : read_compressed(frame, out);
  const FrameFormat& format = file_->format;
  if (format.bits_stored < format.bits_allocated)
    keep_stored_bits(out, format.bits_allocated, format.bits_stored, format.is_signed);
}

}  // namespace brickcache
