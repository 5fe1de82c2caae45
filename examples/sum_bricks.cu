// Sums a uint16 volume on the GPU, reading its bricks where they lie in the daemon's pool.
//   sum_bricks FILE
#include <cstdio>

#include <brickcache/client/brickcache.h>

namespace bc = brickcache;

// Adds up the brick's core, so that no voxel counts twice. Beyond the volume, a brick holds zeros.
__global__ void add_core(const std::uint16_t* voxels, int size, int ghost, unsigned long long* total) {
  const int edge = size + 2 * ghost;
  const std::uint16_t* row = voxels + ((blockIdx.x + ghost) * edge + threadIdx.x + ghost) * edge + ghost;
  unsigned long long sum = 0;
  for (int x = 0; x < size; ++x) sum += row[x];
  atomicAdd(total, sum);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: sum_bricks FILE");
  const bc::Client client;
  const bc::Volume volume = client.open({.path = argv[1]});
  if (client.daemon().device.backend != bc::BackendKind::cuda ||
      volume.info().type != bc::VoxelType::uint16) {
    throw std::runtime_error("this example needs a daemon on the GPU and a uint16 volume");
  }
  const auto [size, ghost] = client.daemon().brick;
  cudaStream_t stream = nullptr;
  unsigned long long* total = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaMallocHost(&total, sizeof *total));
  *total = 0;

  // The volume may be larger than the cache: more bricks come as these are released.
  for (bc::Batch batch = volume.acquire_async(bc::requests_for(volume.bricks())); !batch.done();) {
    for (bc::BrickResult& brick : batch.wait()) {
      if (brick.error) throw bc::Error(*brick.error);
      if (brick.zero) continue;
      add_core<<<size, size, 0, stream>>>(static_cast<const std::uint16_t*>(brick.lease.data()), size, ghost,
                                          total);
      check(cudaGetLastError());
      brick.lease.release(stream);  // Takes effect when the kernel has finished.
    }
  }
  check(cudaStreamSynchronize(stream));
  std::printf("%llu\n", *total);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
