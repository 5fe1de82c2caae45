#pragma once

#include <cstdint>

#include "proto/volume.h"

namespace brickcache {

/// Calls `visit(T())` with the C++ type of a voxel.
template <class Visit>
constexpr decltype(auto) with_voxel_type(VoxelType type, Visit&& visit) {
  // clang-format off
  // NOLINTBEGIN(bugprone-branch-clone): the types differ.
  switch (type) {
    case VoxelType::uint8: return visit(std::uint8_t());
    case VoxelType::int8: return visit(std::int8_t());
    case VoxelType::uint16: return visit(std::uint16_t());
    case VoxelType::int16: return visit(std::int16_t());
    case VoxelType::uint32: return visit(std::uint32_t());
    case VoxelType::int32: return visit(std::int32_t());
    case VoxelType::uint64: return visit(std::uint64_t());
    case VoxelType::int64: return visit(std::int64_t());
    case VoxelType::float32: return visit(float());
    case VoxelType::float64: break;
  }
  // NOLINTEND(bugprone-branch-clone)
  // clang-format on
  return visit(double());
}

}  // namespace brickcache
