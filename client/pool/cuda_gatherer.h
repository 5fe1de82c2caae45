// Launches the kernels that put patches together on the GPU.
#pragma once

#include <array>
#include <span>

#include "client/pool/pool_view.h"
#include "util/cuda/driver.h"
#include "util/handle.h"

namespace brickcache {

class CudaGatherer {
 public:
  explicit CudaGatherer(const CudaDevice& cuda);

  /// The pieces' arrays are on the GPU. Either they all have one shape, or each piece is all of its array.
  void gather(std::span<const FoundPiece> pieces, const PieceLayout& layout, std::byte* out,
              CUstream stream) const;

  /// As `PoolView::gather_slots`.
  void gather_slots(std::span<const SlottedPiece> pieces, std::span<const std::uint64_t> offsets,
                    CUdeviceptr pool, BrickFormat brick, const PoolView::Output& output) const;

 private:
  const CudaDevice& cuda_;
  Handle<CUmodule> module_;
  std::array<CUfunction, 4> kernels_{};  // By the voxel's width.
  std::array<CUfunction, 4> slot_kernels_{};
};

}  // namespace brickcache
