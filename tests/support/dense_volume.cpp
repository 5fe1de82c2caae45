#include "tests/support/dense_volume.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "util/voxels/copy.h"
#include "util/voxels/dispatch.h"

namespace brickcache::test {
namespace {

long double mean_of(std::vector<long double> values, bool whole_numbers) {
  std::erase_if(values, [](long double value) { return std::isnan(value); });
  if (values.empty()) return NAN;
  if (whole_numbers) {
    __extension__ using Wide = __int128;
    const auto count = static_cast<Wide>(values.size());
    Wide twice = count;
    for (const long double value : values) twice += 2 * static_cast<Wide>(value);
    const Wide rounded = twice / (2 * count) - (twice % (2 * count) < 0 ? 1 : 0);
    return static_cast<long double>(rounded);
  }
  long double sum = 0;
  for (const long double value : values) sum += value;
  return sum / static_cast<long double>(values.size());
}

long double mode_of(const std::vector<long double>& values) {
  return std::ranges::max(values, {}, [&](long double value) {
    return std::pair(std::ranges::count(values, value), value != 0);
  });
}

}  // namespace

DenseVolume::DenseVolume(const TestVolume& volume)
    : shape(volume.shape), type(volume.type), bytes(volume.voxels(volume.box())) {}

DenseVolume::DenseVolume(VoxelCoord its_shape, VoxelType its_type,
                         const std::function<long double(VoxelCoord)>& value_at)
    : shape(its_shape), type(its_type), bytes(static_cast<std::size_t>(shape.product()) * width_of(type)) {
  with_voxel_type(type, [&]<class T>(T voxel) {
    box().for_each([&](VoxelCoord at) {
      voxel = static_cast<T>(value_at(at));
      std::memcpy(&bytes[box().index_of(at) * sizeof voxel], &voxel, sizeof voxel);
    });
  });
}

long double DenseVolume::value(VoxelCoord at) const {
  return with_voxel_type(type, [&](auto voxel) {
    std::memcpy(&voxel, &bytes[box().index_of(at) * sizeof voxel], sizeof voxel);
    return static_cast<long double>(voxel);
  });
}

Voxels DenseVolume::voxels(const VoxelBox& wanted) const {
  Voxels result(static_cast<std::size_t>(wanted.count()) * width_of(type));
  copy_voxels({bytes.data(), box(), width_of(type)}, {result.data(), wanted, width_of(type)}, wanted & box());
  return result;
}

Voxels DenseVolume::patches(const Patches& wanted) const {
  Voxels all;
  const std::size_t width = width_of(type);
  for (const VoxelCoord corner : wanted.corners) {
    VoxelBox{{}, wanted.shape}.for_each([&](VoxelCoord index) {
      const VoxelCoord at = corner + index * wanted.step;
      all.resize(all.size() + width);
      if (box().contains(at))
        std::copy_n(&bytes[box().index_of(at) * width], width, &all[all.size() - width]);
    });
  }
  return all;
}

ValueRange DenseVolume::range(const VoxelBox& wanted) const {
  ValueRange result;
  (wanted & box()).for_each([&](VoxelCoord at) {
    const auto number = static_cast<float>(value(at));
    if (!std::isnan(number)) result = {std::min(result.lo, number), std::max(result.hi, number)};
  });
  return result;
}

DenseVolume DenseVolume::coarser(VoxelCoord factor, bool labels) const {
  std::vector<long double> values;
  return {VoxelCoord::per_axis([&](int i) { return ceil_div(shape[i], factor[i]); }), type,
          [&](VoxelCoord at) {
            values.clear();
            (VoxelBox{at * factor, at * factor + factor} & box()).for_each([&](VoxelCoord fine) {
              values.push_back(value(fine));
            });
            return labels ? mode_of(values) : mean_of(values, traits_of(type).kind != 'f');
          }};
}

std::vector<DenseVolume> DenseVolume::pyramid(const VolumeInfo& info) const {
  std::vector<DenseVolume> levels{*this};
  for (std::size_t i = 1; i < info.levels.size(); ++i) {
    const auto factor = VoxelCoord::per_axis(
        [&](int axis) { return std::llround(info.levels[i].scale[axis] / info.levels[i - 1].scale[axis]); });
    levels.push_back(levels.back().coarser(factor, info.spec.labels));
  }
  return levels;
}

void DenseVolume::write(const std::string& path, VoxelCoord chunk,
                        std::optional<std::array<double, kAxes>> spacing) const {
  const TestArray array(create_file(path).get(), dims_of(shape),
                        {native_type(type), dims_of((VoxelBox{{}, chunk} & box()).hi)});
  array.write_all(native_type(type), bytes);
  if (spacing) array.set_spacing(*spacing);
}

}  // namespace brickcache::test
