#include "client/pool/cuda_gatherer.h"

#include <bit>
#include <string>

#include "client/pool/gather_kernel.h"
#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_gather_kernels, BRICKCACHE_GATHER_FATBIN);

namespace brickcache {

CudaGatherer::CudaGatherer(const CudaDevice& cuda, CUdeviceptr pool)
    : cuda_(cuda), pool_(pool), module_(cuda.load_module(brickcache_gather_kernels)) {
  const CudaDevice::Scope scope(cuda);
  for (std::size_t i = 0; i < kernels_.size(); ++i) {
    const std::string name = "gather_" + std::to_string(1 << i);
    cuda.check(cuda.cuModuleGetFunction(&kernels_[i], module_.get(), name.c_str()),
               "find a gathering kernel");
  }
}

void CudaGatherer::gather(std::span<const PatchPiece> pieces, const PieceLayout& layout, CUdeviceptr out,
                          CUstream stream) const {
  const CudaDevice::Scope scope(cuda_);
  const VoxelBox slot{{}, VoxelCoord::all(layout.edge)};
  GatherList list{layout.stride.z,
                  layout.stride.y,
                  static_cast<std::int32_t>(layout.stride.x),
                  static_cast<std::uint32_t>(layout.step.z * layout.edge * layout.edge),
                  static_cast<std::uint32_t>(layout.step.y * layout.edge),
                  static_cast<std::uint32_t>(layout.step.x),
                  {}};
  unsigned listed = 0;
  std::int64_t planes = 0;
  for (const PatchPiece& piece : pieces) {
    list.pieces[listed] = {
        pool_ + piece.slot_offset + slot.index_of(piece.from) * layout.width,
        out + static_cast<std::uint64_t>(piece.to) * layout.width, static_cast<std::uint16_t>(piece.count.z),
        static_cast<std::uint16_t>(piece.count.y), static_cast<std::uint16_t>(piece.count.x)};
    planes = std::max(planes, piece.count.z);
    if (++listed < kPiecesPerLaunch && &piece != &pieces.back()) continue;
    void* argument = &list;
    cuda_.check(cuda_.cuLaunchKernel(kernels_[std::countr_zero(layout.width)],
                                     static_cast<unsigned>(ceil_div(planes, kGatherPlanes)), listed, 1,
                                     kGatherThreads, 1, 1, 0, stream, &argument, nullptr),
                "put patches together");
    listed = 0;
    planes = 0;
  }
}

}  // namespace brickcache
