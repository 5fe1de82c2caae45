// JPEG and PNG. Pixels come out row by row, with their samples side by side and in native byte order. Damage
// is `unreadable`.
#pragma once

#include "cache/codec/buffer.h"

namespace brickcache {

/// It may have any shape that fills `out`, and must have so many samples: 1 or 3.
void decode_jpeg(ConstBytes in, Bytes out, std::size_t samples);

struct PngFormat {
  std::uint64_t height = 0;
  std::uint64_t width = 0;
  std::uint64_t samples = 0;  ///< A palette's index is one.
  std::uint64_t bits = 0;     ///< Of a sample. Fewer than 8 are widened to a byte, and keep their values.

  bool indexed = false;

  std::size_t sample_bytes() const { return bits == 16 ? 2 : 1; }
  friend bool operator==(const PngFormat&, const PngFormat&) = default;
};

inline constexpr std::size_t kPngHeaderBytes = 26;

/// From that many of the first bytes.
PngFormat png_format_of(ConstBytes in);

/// The colours of a whole file that is `indexed`.
ConstBytes png_palette_of(ConstBytes in);

/// It may have any shape that fills `out`.
void decode_png(ConstBytes in, Bytes out);

}  // namespace brickcache
