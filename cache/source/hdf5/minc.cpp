// MINC 2. Its integers span a range of real values, which may be another for each slice. So they are served
// as those real values.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "cache/source/hdf5/layouts.h"
#include "util/text.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

constexpr const char* kMincImage = "minc-2.0/image/0/image";

struct RealRanges {
  /// Nothing if the stored values are the real ones.
  static std::optional<RealRanges> of(const Hdf5File& file, const Hdf5Array& image) {
    const std::string name = kMincImage;
    if (traits_of(image.type).kind == 'f' || image.stored.half ||
        (!file.has(name + "-min") && !file.has(name + "-max")))
      return std::nullopt;
    const Hdf5Id least = file.open(name + "-min");
    RealRanges ranges{hdf5_shape(least.get()), hdf5_values(least.get()),
                      hdf5_values(file.open(name + "-max").get()),
                      hdf5_numbers(image.dataset.get(), "valid_range")};
    if (ranges.valid.empty()) {
      const bool is_signed = traits_of(image.type).kind == 'i';
      const double span = std::ldexp(1, 8 * static_cast<int>(width_of(image.type)));
      ranges.valid = {is_signed ? -span / 2 : 0, (is_signed ? span / 2 : span) - 1};
    }
    if (ranges.valid.front() > ranges.valid.back()) std::ranges::reverse(ranges.valid);
    if (ranges.least.size() == 1) ranges.shape.clear();
    if (ranges.least.empty() || ranges.least.size() != ranges.greatest.size() || ranges.valid.size() != 2 ||
        !(ranges.valid[0] < ranges.valid[1]) || width_of(image.type) > sizeof(float) ||
        std::ranges::mismatch(ranges.shape, image.shape).in1 != ranges.shape.end())
      throw Error(ErrorCode::unsupported,
                  "its image-min, image-max or valid_range do not fit its MINC image");
    const auto are_all = [](const std::vector<double>& values, double one) {
      return std::ranges::count(values, one) == std::ssize(values);
    };
    if (are_all(ranges.least, ranges.valid[0]) && are_all(ranges.greatest, ranges.valid[1]))
      return std::nullopt;
    return ranges;
  }

  StoredIndex shape;  ///< The image's slowest axes.
  std::vector<double> least;
  std::vector<double> greatest;
  std::vector<double> valid;  ///< The stored values that stand for those two.
};

class RealValues final : public Array {
 public:
  RealValues(std::unique_ptr<Array> integers, RealRanges ranges, Axes axes)
      : integers_(std::move(integers)), ranges_(std::move(ranges)), axes_(std::move(axes)) {
    stored = {VoxelType::float32};
    level = integers_->level;
    level.chunk_bytes =
        std::max(level.chunk_bytes, level.chunk_bytes / integers_->stored.width() * sizeof(float));
    codec = integers_->codec;
    if (axes_.names().find('x') < ranges_.shape.size())
      throw Error(ErrorCode::unsupported, "a MINC image that has a range for each voxel is not supported");
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    std::vector<std::byte> memory(static_cast<std::size_t>(tile.box.count()) * integers_->stored.width());
    const VoxelView integers{memory.data(), tile.box, integers_->stored.width()};
    std::vector<Damage> damage = integers_->read(integers);
    VoxelBox rows = tile.box;
    rows.hi.x = rows.lo.x + 1;
    rows.for_each(
        [&](VoxelCoord row) { convert_row(row, tile.box.shape().x, integers.at(row), tile.at(row)); });
    return damage;
  }

 private:
  void convert_row(VoxelCoord row, std::int64_t length, const std::byte* in, std::byte* out) const {
    const StoredIndex place = axes_.position(row);
    std::size_t index = 0;
    for (std::size_t i = 0; i < ranges_.shape.size(); ++i) index = index * ranges_.shape[i] + place[i];
    const double lo = ranges_.valid[0];
    const double hi = ranges_.valid[1];
    const double slope = (ranges_.greatest[index] - ranges_.least[index]) / (hi - lo);
    const double intercept = ranges_.least[index] - lo * slope;
    with_voxel_type(integers_->stored.type, [&](auto integer) {
      for (std::int64_t x = 0; x < length; ++x) {
        std::memcpy(&integer, in + x * sizeof integer, sizeof integer);
        const auto real =
            static_cast<float>(std::clamp(static_cast<double>(integer), lo, hi) * slope + intercept);
        std::memcpy(out + x * sizeof real, &real, sizeof real);
      }
    });
  }

  std::unique_ptr<Array> integers_;
  RealRanges ranges_;
  Axes axes_;
};

/// Each axis of space runs along its cosines, in a world whose x, y and z point right, to the front and up.
void place_minc(VolumeInfo& info, const Hdf5File& file, const std::vector<std::string>& names) {
  Transform transform{};
  std::string unit;
  for (std::size_t column = 0; column < kAxes; ++column) {
    const std::size_t axis = info.spec.axes.find("zyx"[column]);
    if (axis == std::string::npos || names[axis].size() != 6 || !names[axis].ends_with("space")) return;
    const Hdf5Id dimension = file.open("minc-2.0/dimensions/" + names[axis]);
    if (hdf5_text(dimension.get(), "spacing").starts_with("irregular")) return;
    const std::vector<double> cosines = hdf5_numbers(dimension.get(), "direction_cosines");
    for (std::size_t i = 0; i < kAxes; ++i) {
      const double cosine = cosines.size() == kAxes ? cosines[i] : names[axis][0] == "xyz"[i] ? 1 : 0;
      transform[2 - i][column] = cosine * hdf5_number(dimension.get(), "step", 1);
      transform[2 - i][kAxes] += cosine * hdf5_number(dimension.get(), "start", 0);
    }
    unit = hdf5_text(dimension.get(), "units");
  }
  set_transform(info, transform, unit.empty() ? "millimeter" : unit, "RAS");
}

}  // namespace

std::optional<Source> open_minc(const Opening& opening, const Hdf5File& file) {
  if (!file.has("minc-2.0") || !file.has(kMincImage)) return std::nullopt;
  Hdf5Array image(file, kMincImage);
  if (hdf5_text(image.dataset.get(), "complete").starts_with("false"))
    throw Error(ErrorCode::unreadable, "its MINC image is marked as not complete");
  const std::vector<std::string> names = words_of(hdf5_text(image.dataset.get(), "dimorder"), ", ");
  if (names.size() != image.shape.size())
    throw Error(ErrorCode::unreadable,
                fmt::format("its dimorder names {} axes, but it has {}", names.size(), image.shape.size()));
  std::vector<AxisMeaning> meanings(names.size());
  std::ranges::transform(names, meanings.begin(), [](const std::string& name) {
    return AxisMeaning{name == "vector_dimension" ? "c" : name};
  });
  const Axes axes(image.shape, opening.spec, declared_axes(meanings));
  Source source;
  source.info.format = "MINC 2";
  describe_axes(source.info, opening.spec, axes, meanings);
  place_minc(source.info, file, names);
  auto ranges = RealRanges::of(file, image);
  auto voxels = open_hdf5_voxels(std::move(image), axes, opening.files);
  source.add_level(ranges ? std::make_unique<RealValues>(std::move(voxels), std::move(*ranges), axes)
                          : std::move(voxels));
  return source;
}

}  // namespace brickcache
