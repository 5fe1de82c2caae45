// Launches the kernels that put patches together on the GPU.
#pragma once

#include <array>
#include <span>

#include "client/pool/pieces.h"
#include "util/cuda/driver.h"
#include "util/handle.h"

namespace brickcache {

class CudaGatherer {
 public:
  explicit CudaGatherer(const CudaDevice& cuda);

  /// The pieces' arrays are on the GPU. Either they all have one shape, or each piece is all of its array.
  void gather(std::span<const FoundPiece> pieces, const PieceLayout& layout, std::byte* out,
              CUstream stream) const;

 private:
  const CudaDevice& cuda_;
  Handle<CUmodule> module_;
  std::array<CUfunction, 4> kernels_{};  // By the voxel's width.
};

}  // namespace brickcache
