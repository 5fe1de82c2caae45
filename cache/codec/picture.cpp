#include "cache/codec/picture.h"

#include <fmt/format.h>
#include <png.h>
#include <turbojpeg.h>

#include <array>
#include <csetjmp>
#include <cstring>

#include "proto/error.h"
#include "util/handle.h"

namespace brickcache {
namespace {

/// libpng leaves by longjmp, so nothing that `read` makes may need a destructor.
class PngReader {
 public:
  explicit PngReader(ConstBytes in)
      : in_(in),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up, [](png_structp, const char*) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  bool read(Bytes out, std::size_t rows) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) return false;  // NOLINT(modernize-avoid-setjmp-longjmp)
    png_set_read_fn(png_, this, give_bytes);
    png_set_user_limits(png_, INT32_MAX, INT32_MAX);
    // Colour profiles and texts do not change what is stored.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_read_user_chunk_fn(png_, nullptr, refuse_animation);
    png_read_info(png_, info_);
    png_set_benign_errors(png_, 0);  // A wrong checksum of the stream counts as one.
    png_set_check_for_invalid_index(png_, 0);
    png_set_packing(png_);
    png_set_swap(png_);
    for (int pass = png_set_interlace_handling(png_); pass > 0; --pass) {
      for (std::size_t row = 0; row < rows; ++row)
        png_read_row(png_, reinterpret_cast<png_bytep>(&out[row * (out.size() / rows)]), nullptr);
    }
    png_read_end(png_, nullptr);
    return true;
  }

  const char* complaint() const { return complaint_.data(); }

 private:
  static void give_up(png_structp png, const char* text) {
    auto& complaint = static_cast<PngReader*>(png_get_error_ptr(png))->complaint_;
    std::string_view(text).copy(complaint.data(), complaint.size() - 1);
    png_longjmp(png, 1);
  }

  static void give_bytes(png_structp png, png_bytep out, std::size_t bytes) {
    ConstBytes& in = static_cast<PngReader*>(png_get_io_ptr(png))->in_;
    if (bytes > in.size()) png_error(png, "it is truncated");
    std::memcpy(out, take_bytes(in, bytes).data(), bytes);
  }

  static int refuse_animation(png_structp png, png_unknown_chunkp chunk) {
    if (std::memcmp(chunk->name, "acTL", 4) == 0)
      png_error(png, "it is animated: save its frames as a folder of slices");
    return 1;
  }

  ConstBytes in_;
  std::array<char, 200> complaint_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

void decode_jpeg(ConstBytes in, Bytes out, std::size_t samples) {
  const Handle<tjhandle> decoder(tjInitDecompress(), [](tjhandle done) { tjDestroy(done); });
  if (decoder.get() == nullptr) throw std::bad_alloc();
  const auto require = [&](int status) {
    if (status != 0)
      throw Error(ErrorCode::unreadable,
                  fmt::format("its JPEG stream is damaged: {}", tjGetErrorStr2(decoder.get())));
  };
  const auto* const bytes = reinterpret_cast<const unsigned char*>(in.data());
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colours = 0;
  require(tjDecompressHeader3(decoder.get(), bytes, in.size(), &width, &height, &subsampling, &colours));
  const std::size_t has =
      static_cast<std::size_t>(width) * static_cast<std::size_t>(height) * (colours == TJCS_GRAY ? 1 : 3);
  if (has != out.size() || (colours == TJCS_GRAY) != (samples == 1))
    throw Error(ErrorCode::unreadable,
                fmt::format("its JPEG stream has {} samples, where {} in {} channels should be", has,
                            out.size(), samples));
  // A stream that is cut short only draws a warning, and would be filled with grey.
  require(tjDecompress2(decoder.get(), bytes, in.size(), reinterpret_cast<unsigned char*>(out.data()), width,
                        0, height, samples == 1 ? TJPF_GRAY : TJPF_RGB,
                        TJFLAG_ACCURATEDCT | TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS));
}

PngFormat png_format_of(ConstBytes in) {
  constexpr std::uint64_t kSignature = 0x89504e470d0a1a0a;
  constexpr std::uint64_t kHeaderChunk = 0x0000000d49484452;
  constexpr std::array<std::uint64_t, 7> kSamplesByColourType{1, 0, 3, 1, 2, 0, 4};
  if (in.size() < kPngHeaderBytes || take_big_endian(in, 8) != kSignature ||
      take_big_endian(in, 8) != kHeaderChunk)
    throw Error(ErrorCode::unreadable, "it is no PNG file, or is cut short");
  const auto [width, height, bits, colours] = std::array{take_big_endian(in, 4), take_big_endian(in, 4),
                                                         take_big_endian(in, 1), take_big_endian(in, 1)};
  if (colours >= kSamplesByColourType.size() || kSamplesByColourType.at(colours) == 0 || width == 0 ||
      height == 0)
    throw Error(ErrorCode::unreadable, "its PNG header is damaged");
  return {height, width, kSamplesByColourType.at(colours), bits, colours == 3};
}

ConstBytes png_palette_of(ConstBytes in) {
  constexpr std::uint64_t kPaletteChunk = 0x504c5445;
  for (take_bytes(in, 8);; take_bytes(in, 4)) {
    const auto [length, kind] = std::array{take_big_endian(in, 4), take_big_endian(in, 4)};
    const ConstBytes chunk = take_bytes(in, length);
    if (kind == kPaletteChunk) return chunk;
  }
}

void decode_png(ConstBytes in, Bytes out) {
  const PngFormat format = png_format_of(in);
  if (out.size() % format.height != 0 ||
      out.size() / format.height != format.width * format.samples * format.sample_bytes())
    throw Error(ErrorCode::unreadable, fmt::format("its PNG of {} x {} does not hold {} bytes", format.height,
                                                   format.width, out.size()));
  if (PngReader reader(in); !reader.read(out, format.height))
    throw Error(ErrorCode::unreadable, fmt::format("its PNG cannot be decoded: {}", reader.complaint()));
}

}  // namespace brickcache
