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
  CudaGatherer(const CudaDevice& cuda, CUdeviceptr pool);

  void gather(std::span<const PatchPiece> pieces, const PieceLayout& layout, CUdeviceptr out,
              CUstream stream) const;

 private:
  const CudaDevice& cuda_;
  CUdeviceptr pool_;
  Handle<CUmodule> module_;
  std::array<CUfunction, 4> kernels_{};  // By the voxel's width.
};

}  // namespace brickcache
