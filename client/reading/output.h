// The limits on what a caller asks to have written to its memory.
#pragma once

#include <fmt/format.h>

#include "proto/error.h"
#include "proto/geometry.h"

namespace brickcache {

inline constexpr std::int64_t kFarthestVoxel = std::int64_t{1} << 40;

inline std::size_t output_bytes(std::size_t patches, VoxelCoord shape, std::size_t width) {
  auto bytes = static_cast<double>(width * std::max<std::size_t>(patches, 1));
  for (int axis = 0; axis < kAxes; ++axis)
    bytes *= static_cast<double>(std::max<std::int64_t>(shape[axis], 1));
  if (bytes > 0x1p48) throw Error(ErrorCode::over_limit, "the patches are past the limit of 256 TiB");
  return patches * static_cast<std::size_t>(shape.product()) * width;
}

inline void require_output(std::size_t wanted_bytes, const void* out, std::size_t bytes,
                           std::size_t alignment) {
  if (wanted_bytes != bytes)
    throw Error(ErrorCode::bad_request,
                fmt::format("the patches have {} bytes, but the buffer {}", wanted_bytes, bytes));
  if (reinterpret_cast<std::uintptr_t>(out) % alignment != 0)
    throw Error(ErrorCode::bad_request, "the buffer is not aligned for the volume's type");
}

}  // namespace brickcache
