#include "tools/render/png_file.h"

#include <png.h>

#include <algorithm>

namespace brickcache {

void write_png(OutputFile& file, const Pixels& pixels, int width, int height) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = static_cast<png_uint_32>(width);
  image.height = static_cast<png_uint_32>(height);
  image.format = PNG_FORMAT_RGBA;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::vector<std::byte> bytes(size);
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr) == 0) {
    throw Error(ErrorCode::system, std::string("cannot encode the picture: ") + image.message);
  }
  file.write_at(0, std::span(bytes).first(size));
}

void mark_provisional(Pixels& pixels, int width, int height) {
  constexpr int kBorder = 8;
  for (int row = 0; row < height; ++row) {
    for (int column = 0; column < width; ++column) {
      if (std::min({row, column, height - 1 - row, width - 1 - column}) >= kBorder) continue;
      pixels[row * width + column] = (row + column) / (2 * kBorder) % 2 == 0 ? 0xff00c8ff : 0xff000000;
    }
  }
}

}  // namespace brickcache
