#include "tools/common/array_file.h"

#include <fmt/format.h>

#include "proto/byte_size.h"
#include "tools/common/tiff_header.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// Format 1.0: magic, version, a 16-bit length, and a Python dict padded so that the data is aligned.
std::string npy_header(VoxelCoord shape, VoxelType type) {
  using namespace std::string_literals;
  constexpr std::size_t kPreambleBytes = 10;
  const VoxelTraits& traits = traits_of(type);
  std::string text =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}, {}, {}), }}",
                  traits.width == 1 ? '|' : '<', traits.kind, traits.width, shape.z, shape.y, shape.x);
  text.resize(round_up(kPreambleBytes + text.size() + 1, 64) - kPreambleBytes, ' ');
  text.back() = '\n';
  return "\x93NUMPY\x01\x00"s + static_cast<char>(text.size() % 256) + static_cast<char>(text.size() / 256) +
         text;
}

}  // namespace

bool is_tiff_name(const std::string& path) {
  const std::string ending = lower_case(std::filesystem::path(path).extension().string());
  return ending == ".tif" || ending == ".tiff";
}

ArrayFile::ArrayFile(const std::string& path, const VoxelBox& box, const VolumeInfo& volume,
                     const LevelInfo& level)
    : box_(box),
      header_(is_tiff_name(path) ? tiff_header(box.shape(), volume, level)
                                 : npy_header(box.shape(), volume.type)),
      file_(path, header_.size() + static_cast<std::uint64_t>(box.count()) * width_of(volume.type)) {
  file_.write_at(0, std::as_bytes(std::span(header_)));
}

void ArrayFile::write(const ConstVoxelView& part) {
  // Rows that span the array join into planes, and such planes into one run.
  VoxelBox runs = part.box;
  std::size_t run_bytes = part.width;
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    run_bytes *= static_cast<std::size_t>(part.box.shape()[axis]);
    runs.hi[axis] = runs.lo[axis] + 1;
    if (part.box.shape()[axis] != box_.shape()[axis]) break;
  }
  runs.for_each([&](VoxelCoord first) {
    file_.write_at(header_.size() + box_.index_of(first) * part.width, {part.at(first), run_bytes});
  });
}

}  // namespace brickcache
