// Checks leased bricks on the GPU, where they lie.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

#include "client/brickcache.h"
#include "tests/support/test_voxels.h"

namespace brickcache::test {

inline void cuda_check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

struct CheckTotals {
  unsigned long long checked;
  unsigned long long wrong;
};

struct BrickToCheck {
  const void* data;
  std::uint64_t seed;
  VoxelCoord first;
  VoxelCoord shape;
  int edge;
};

template <class Voxel>
__global__ void check_brick(BrickToCheck brick, CheckTotals* totals) {
  const int plane = brick.edge * brick.edge;
  const std::int64_t z = brick.first.z + blockIdx.x;
  unsigned long long checked = 0;
  unsigned long long wrong = 0;
  for (int i = threadIdx.x; i < plane; i += blockDim.x) {
    const std::int64_t y = brick.first.y + i / brick.edge;
    const std::int64_t x = brick.first.x + i % brick.edge;
    const bool inside =
        z >= 0 && y >= 0 && x >= 0 && z < brick.shape.z && y < brick.shape.y && x < brick.shape.x;
    const auto expected = static_cast<Voxel>(inside ? test_voxel(brick.seed, z, y, x) : 0);
    wrong += static_cast<const Voxel*>(brick.data)[blockIdx.x * plane + i] != expected;
    ++checked;
  }
  atomicAdd(&totals->checked, checked);
  if (wrong > 0) atomicAdd(&totals->wrong, wrong);
}

/// A stream, and the running totals of the checks in it.
class GpuChecker {
 public:
  GpuChecker() {
    cuda_check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    cuda_check(cudaMalloc(&totals_, sizeof *totals_));
    cuda_check(cudaMemsetAsync(totals_, 0, sizeof *totals_, stream_));
  }
  GpuChecker(const GpuChecker&) = delete;
  GpuChecker& operator=(const GpuChecker&) = delete;
  ~GpuChecker() {
    cudaFree(totals_);
    cudaStreamDestroy(stream_);
  }

  cudaStream_t stream() const { return stream_; }

  /// The volume must be a `TestVolume` with this seed and no hole.
  void enqueue(const Lease& lease, const VolumeInfo& volume, std::uint64_t seed) const {
    const int edge = static_cast<int>(lease.extent().shape().x);
    const std::size_t width = width_of(volume.type);
    const auto kernel = width == 1   ? check_brick<std::uint8_t>
                        : width == 2 ? check_brick<std::uint16_t>
                        : width == 4 ? check_brick<std::uint32_t>
                                     : check_brick<std::uint64_t>;
    kernel<<<edge, 128, 0, stream_>>>({lease.data(), seed, lease.extent().lo, volume.levels[0].shape, edge},
                                      totals_);
    cuda_check(cudaGetLastError());
  }

  CheckTotals totals() const {
    CheckTotals totals{};
    cuda_check(cudaMemcpyAsync(&totals, totals_, sizeof totals, cudaMemcpyDeviceToHost, stream_));
    cuda_check(cudaStreamSynchronize(stream_));
    return totals;
  }

 private:
  cudaStream_t stream_ = nullptr;
  CheckTotals* totals_ = nullptr;
};

}  // namespace brickcache::test
