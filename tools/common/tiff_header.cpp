#include "tools/common/tiff_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::uint16_t kText = 2;
constexpr std::uint16_t kShort = 3;
constexpr std::uint16_t kLong = 4;
constexpr std::uint16_t kRational = 5;
constexpr std::uint16_t kLong8 = 16;

void append_number(std::string& out, std::uint64_t number, std::size_t bytes) {
  out.append(reinterpret_cast<const char*>(&number), bytes);
}

/// Pixels in a unit, as a numerator and a denominator.
std::uint64_t resolution_of(double step) {
  const double per_unit = std::clamp(1 / step, 1e-9, 1e9);
  const double denominator = std::floor(1e9 / std::max(per_unit, 1.0));
  return static_cast<std::uint64_t>(denominator) << 32 |
         static_cast<std::uint64_t>(std::llround(per_unit * denominator));
}

std::string imagej_description(std::int64_t slices, const VolumeInfo& volume, double slice_step) {
  std::string text = fmt::format("ImageJ=1.11a\nimages={0}\nslices={0}\n", slices);
  const std::string& unit = volume.spacing_unit;
  const bool is_word =
      !unit.empty() && std::ranges::all_of(unit, [](char letter) { return letter >= 'a' && letter <= 'z'; });
  if (is_word)
    text += fmt::format("unit={}\n", unit == "micrometer"   ? "micron"
                                     : unit == "millimeter" ? "mm"
                                     : unit == "nanometer"  ? "nm"
                                                            : unit);
  if (volume.spacing)
    text += std::isnan(slice_step) ? "spacing=NaN\n" : fmt::format("spacing={}\n", slice_step);
  return text + '\0';
}

}  // namespace

std::string tiff_header(VoxelCoord shape, const VolumeInfo& volume, const LevelInfo& level) {
  constexpr std::size_t kTags = 14;
  if (shape.z > 1 << 20 || std::max(shape.y, shape.x) > INT32_MAX)
    throw Error(ErrorCode::over_limit,
                fmt::format("{} voxels are too many slices, or too wide, for a TIFF: write a .npy file",
                            shape_text(shape)));
  const VoxelTraits& type = traits_of(volume.type);
  std::array steps = volume.voxel_shape();
  for (std::size_t i = 0; i < kAxes && volume.spacing; ++i) steps[i] *= level.scale[i];
  const std::string description = imagej_description(
      shape.z, volume, volume.spacing && std::isnan((*volume.spacing)[0]) ? NAN : steps[0]);
  const auto [pages, height, width] = std::array<std::uint64_t, kAxes>{static_cast<std::uint64_t>(shape.z),
                                                                       static_cast<std::uint64_t>(shape.y),
                                                                       static_cast<std::uint64_t>(shape.x)};
  const std::uint64_t plane_bytes = height * width * type.width;
  const bool big = pages * (plane_bytes + 256) + kKiB >= 4 * kGiB;
  const std::size_t word = big ? 8 : 4;
  const std::size_t count_bytes = big ? 8 : 2;

  std::string out = "II";
  append_number(out, big ? 43 : 42, 2);
  if (big) append_number(out, word, 4);
  const std::uint64_t resolutions = out.size() + word;
  const std::uint64_t text = resolutions + 16;
  const std::uint64_t first_page = round_up(text + description.size(), 8);
  append_number(out, first_page, word);
  for (const double step : {steps[2], steps[1]}) append_number(out, resolution_of(step), 8);
  out.append(description).resize(first_page);
  const std::uint64_t first_voxel =
      round_up(first_page + pages * (count_bytes + kTags * (4 + 2 * word) + word), 64);
  for (std::uint64_t page = 0; page < pages; ++page) {
    const auto tag = [&](std::uint16_t number, std::uint16_t kind, std::uint64_t value,
                         std::uint64_t count = 1) {
      append_number(out, std::uint64_t{kind} << 16 | number, 4);
      append_number(out, count, word);
      append_number(out, value, word);
    };
    append_number(out, page == 0 ? kTags : kTags - 1, count_bytes);
    tag(256, kLong, width);
    tag(257, kLong, height);
    tag(258, kShort, 8 * type.width);
    tag(259, kShort, 1);  // Not compressed.
    tag(262, kShort, 1);  // 0 is black.
    if (page == 0) tag(270, kText, text, description.size());
    tag(273, big ? kLong8 : kLong, first_voxel + page * plane_bytes);
    tag(277, kShort, 1);  // Samples in a pixel.
    tag(278, kLong, height);
    tag(279, big ? kLong8 : kLong, plane_bytes);
    tag(282, kRational, big ? resolution_of(steps[2]) : resolutions);
    tag(283, kRational, big ? resolution_of(steps[1]) : resolutions + 8);
    tag(296, kShort, 1);  // The unit is the description's.
    tag(339, kShort, type.kind == 'u' ? 1 : type.kind == 'i' ? 2 : 3);
    append_number(out, page + 1 < pages ? out.size() + word : 0, word);
  }
  out.resize(first_voxel);
  return out;
}

}  // namespace brickcache
