#include "cache/model/stored_type.h"

#include <fmt/format.h>
#include <algorithm>
#include <charconv>
#include "proto/error.h"

namespace brickcache {

StoredType stored_type(char kind, std::size_t width, bool big_endian) {
  big_endian = big_endian && width > 1;
  if (kind == 'f' && width == 2) return {VoxelType::uint16, big_endian, true};
  if (kind == 'b' && width == 1) return {VoxelType::uint8};
  const auto* traits = std::ranges::find_if(
      kVoxelTypes, [&](const VoxelTraits& each) { return each.kind == kind && each.width == width; });
  if (traits == kVoxelTypes.end()) {
    const char* name = kind == 'f' ? "float" : kind == 'u' ? "uint" : kind == 'c' ? "complex" : "int";
    throw Error(ErrorCode::unsupported, fmt::format("{}{} voxels are not supported", name, 8 * width));
  }
  return {static_cast<VoxelType>(traits - kVoxelTypes.begin()), big_endian};
}

StoredType stored_type(std::string_view name) {
  if (name == "float16") return stored_type('f', 2, false);
  if (name == "bool") return {VoxelType::uint8};
  const auto* traits = std::ranges::find(kVoxelTypes, name, &VoxelTraits::name);
  if (traits != kVoxelTypes.end()) return stored_type(traits->kind, traits->width, false);
  const std::string_view code = name.substr(std::min(name.find_first_not_of("<>|="), name.size()));
  std::size_t width = 0;
  if (code.size() < 2 || code.find_first_of("uifbc") != 0 ||
      std::from_chars(code.begin() + 1, code.end(), width).ptr != code.end()) {
    throw Error(ErrorCode::unsupported,
                fmt::format("voxels of type '{}' are not supported", name.substr(0, 80)));
  }
  return stored_type(code[0], width, name[0] == '>');
}

}  // namespace brickcache
