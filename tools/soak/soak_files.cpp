#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "proto/error.h"
#include "tools/harness/synthetic.h"
#include "tools/soak/soak.h"
#include "util/os/mapping.h"

namespace brickcache {
namespace {

constexpr VoxelCoord kChunkedShape{200, 260, 300};
constexpr VoxelCoord kBareShape{70, 100, 130};

template <class Voxel>
void write_array(const std::string& path, const std::vector<Voxel>& voxels) {
  const auto bytes = std::as_bytes(std::span(voxels));
  if (!std::ofstream(path, std::ios::binary)
           .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes))
           .flush())
    throw_errno("cannot write " + path);
}

/// Level 1 as docs/levels.md defines it, for even sizes.
std::vector<std::uint16_t> means_of_eight(const std::vector<std::uint16_t>& fine, VoxelCoord coarse_shape) {
  constexpr VoxelCoord kTwo = VoxelCoord::all(2);
  const VoxelBox fine_box{{}, coarse_shape * kTwo};
  std::vector<std::uint16_t> coarse;
  VoxelBox{{}, coarse_shape}.for_each([&](VoxelCoord at) {
    unsigned sum = 4;
    VoxelBox{at * kTwo, at * kTwo + kTwo}.for_each(
        [&](VoxelCoord child) { sum += fine[fine_box.index_of(child)]; });
    coarse.push_back(static_cast<std::uint16_t>(sum / 8));
  });
  return coarse;
}

}  // namespace

std::vector<SoakVolume> soak_volumes(const std::string& folder) {
  std::vector<SoakVolume> volumes;
  for (const char* name : {"foam.h5", "camera.h5", "slices.h5"}) {
    const auto half = VoxelCoord::per_axis([](int i) { return kChunkedShape[i] / 2; });
    volumes.push_back(
        {{folder + "/" + name}, VoxelType::uint16, {kChunkedShape, half}, folder + "/expected-" + name});
  }
  for (const VoxelType type : {VoxelType::uint8, VoxelType::int16, VoxelType::float32, VoxelType::uint64}) {
    const std::string name(traits_of(type).name);
    const VolumeSpec spec{.path = std::filesystem::path(folder) / name,
                          .shape = {kBareShape.z, kBareShape.y, kBareShape.x},
                          .dtype = name};
    volumes.push_back({spec, type, {kBareShape}, std::filesystem::path(folder) / ("expected-" + name)});
  }
  return volumes;
}

void write_soak_volumes(const std::string& folder) {
  const std::vector<SoakVolume> volumes = soak_volumes(folder);
  const std::array<std::tuple<Pattern, Compression, VoxelCoord>, 3> chunked{
      {{foam_pattern(kChunkedShape), Compression::shuffle_gzip, VoxelCoord::all(40)},
       {camera_pattern, Compression::shuffle_lz4, VoxelCoord::all(64)},
       {sponge_pattern, Compression::none, {1, kChunkedShape.y, kChunkedShape.x}}}};
  for (std::size_t i = 0; i < chunked.size(); ++i) {
    const auto& [pattern, compression, chunk] = chunked[i];
    write_volume(volumes[i].spec.path, kChunkedShape, pattern, compression, chunk);
    const std::vector<std::uint16_t> voxels = sample(pattern, kChunkedShape, {{}, kChunkedShape});
    write_array(volumes[i].expected_path(0), voxels);
    write_array(volumes[i].expected_path(1), means_of_eight(voxels, volumes[i].shapes[1]));
  }
  std::mt19937_64 random(std::random_device{}());
  for (const SoakVolume& volume : std::span(volumes).subspan(chunked.size())) {
    std::vector<std::uint64_t> noise(static_cast<std::size_t>(kBareShape.product()) * width_of(volume.type) /
                                     8);
    std::ranges::generate(noise, std::ref(random));
    write_array(volume.spec.path, noise);
    write_array(volume.expected_path(0), noise);
  }
}

SharedBoard::SharedBoard(const std::string& folder) {
  const Descriptor file(::open((folder + "/board").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file || ::ftruncate(file.get(), sizeof(SoakBoard)) != 0) throw_errno("cannot write in " + folder);
  mapping_ = Mapping(file, Mapping::Access::write);
}

}  // namespace brickcache
