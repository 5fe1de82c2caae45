#include "tools/harness/synthetic.h"

#include <hdf5.h>
#include <libdeflate.h>
#include <lz4.h>

#include <array>
#include <boost/endian/conversion.hpp>
#include <cmath>
#include <mutex>
#include <numbers>

#include "proto/error.h"
#include "tools/common/interrupt.h"
#include "tools/common/parallel.h"
#include "util/handle.h"
#include "util/vectorised.h"

namespace brickcache {
namespace {

constexpr H5Z_filter_t kLz4Filter = 32004;
constexpr std::size_t kPeriod = 512;
constexpr int kGzipLevel = 1;

std::uint32_t mix(std::uint32_t value) {
  value = (value ^ value >> 16) * 0x7feb352dU;
  value = (value ^ value >> 15) * 0x846ca68bU;
  return value ^ value >> 16;
}

std::uint32_t seed_at(VoxelCoord voxel) {
  return mix(mix(static_cast<std::uint32_t>(voxel.z)) + static_cast<std::uint32_t>(voxel.y)) +
         static_cast<std::uint32_t>(voxel.x);
}

/// Never zero, and incompressible.
void noise_pattern(VoxelCoord first, std::span<std::uint16_t> row) {
  const std::uint32_t seed = seed_at(first);
  for (std::uint32_t i = 0; i < row.size(); ++i) row[i] = static_cast<std::uint16_t>(mix(seed + i) | 1);
}

/// From this step of the period on, for a whole period.
const float* sines_from(std::int64_t at) {
  static const auto sines = [] {
    std::array<float, 2 * kPeriod> table{};
    for (std::size_t i = 0; i < table.size(); ++i)
      table[i] = std::sin(2 * std::numbers::pi_v<float> * static_cast<float>(i % kPeriod) / kPeriod);
    return table;
  }();
  return &sines[static_cast<std::size_t>(at) % kPeriod];
}

const float* cosines_from(std::int64_t at) {
  return sines_from(at + std::int64_t{kPeriod / 4});
}

/// Sets each voxel to the height of the wall there, plus `rest(a random number, that height)`.
template <class Rest>
BRICKCACHE_VECTORISED void gyroid_walls(VoxelCoord first, std::span<std::uint16_t> row, Rest rest) {
  const float cosine_y = *cosines_from(first.y);
  const float sine_z = *sines_from(first.z);
  const float across = *sines_from(first.y) * *cosines_from(first.z);
  for (std::size_t done = 0; done < row.size(); done += kPeriod, first.x += kPeriod) {
    const float* sines = sines_from(first.x);
    const float* cosines = cosines_from(first.x);
    const std::uint32_t seed = seed_at(first);
    const std::size_t length = std::min(row.size() - done, kPeriod);
    for (std::size_t i = 0; i < length; ++i) {
      const float gyroid = sines[i] * cosine_y + across + sine_z * cosines[i];
      const int wall = std::max(static_cast<int>(3000 * (1 - 8 * std::abs(gyroid))), 0);
      row[done + i] =
          static_cast<std::uint16_t>(wall + rest(mix(seed + static_cast<std::uint32_t>(i)), wall));
    }
  }
}

std::vector<std::uint8_t> shuffle(const std::vector<std::uint16_t>& voxels) {
  std::vector<std::uint8_t> shuffled(2 * voxels.size());
  const std::span in(voxels);
  const std::span out(shuffled);
  for (std::size_t i = 0; i < in.size(); ++i) {
    out[i] = static_cast<std::uint8_t>(in[i]);
    out[in.size() + i] = static_cast<std::uint8_t>(in[i] >> 8);
  }
  return shuffled;
}

/// The filter's header is the decoded size, the block size and the stored size, big-endian.
std::vector<std::uint8_t> hdf5_lz4_chunk(const std::vector<std::uint16_t>& voxels) {
  std::vector<std::uint8_t> block = shuffle_and_lz4(voxels);
  // A block as long as the chunk would be taken for a plain one.
  if (block.size() >= 2 * voxels.size()) block = shuffle(voxels);
  std::array<std::uint8_t, 16> header{};
  boost::endian::store_big_u64(header.data(), 2 * voxels.size());
  boost::endian::store_big_u32(&header[8], static_cast<std::uint32_t>(2 * voxels.size()));
  boost::endian::store_big_u32(&header[12], static_cast<std::uint32_t>(block.size()));
  block.insert(block.begin(), header.begin(), header.end());
  return block;
}

void check(std::int64_t status) {
  if (status < 0) throw_errno("cannot write the generated volume");
}

Handle<hid_t> own(hid_t id) {
  check(id);
  return {id, H5Idec_ref};
}

std::array<hsize_t, kAxes> to_hdf5(VoxelCoord coord) {
  return {static_cast<hsize_t>(coord.z), static_cast<hsize_t>(coord.y), static_cast<hsize_t>(coord.x)};
}

}  // namespace

void camera_pattern(VoxelCoord first, std::span<std::uint16_t> row) {
  gyroid_walls(first, row, [](std::uint32_t random, int /*wall*/) {
    // The heads in sixteen tosses, over a dark level.
    random = (random & 0x5555) + (random >> 1 & 0x5555);
    random = (random & 0x3333) + (random >> 2 & 0x3333);
    random = (random & 0x0f0f) + (random >> 4 & 0x0f0f);
    return 100 + (random & 0xff) + (random >> 8);
  });
}

void photon_pattern(VoxelCoord first, std::span<std::uint16_t> row) {
  gyroid_walls(first, row, [](std::uint32_t random, int wall) {
    // The sum of four bytes is nearly normal, about 510 with a deviation of 148.
    random = (random & 0x00ff00ff) + (random >> 8 & 0x00ff00ff);
    const auto sum = static_cast<float>((random & 0xffff) + (random >> 16));
    return static_cast<int>(100.5F + std::sqrt(static_cast<float>(100 + wall)) * (sum - 510) / 148);
  });
}

void sponge_pattern(VoxelCoord first, std::span<std::uint16_t> row) {
  gyroid_walls(first, row, [](std::uint32_t random, int /*wall*/) { return (random | 1) % 128; });
}

std::vector<std::uint8_t> shuffle_and_gzip(const std::vector<std::uint16_t>& voxels) {
  const std::vector<std::uint8_t> shuffled = shuffle(voxels);
  const Handle<libdeflate_compressor*> compressor(libdeflate_alloc_compressor(kGzipLevel),
                                                  libdeflate_free_compressor);
  if (compressor.get() == nullptr) throw std::bad_alloc();
  std::vector<std::uint8_t> packed(libdeflate_zlib_compress_bound(compressor.get(), shuffled.size()));
  packed.resize(libdeflate_zlib_compress(compressor.get(), shuffled.data(), shuffled.size(), packed.data(),
                                         packed.size()));
  return packed;
}

std::vector<std::uint8_t> shuffle_and_lz4(const std::vector<std::uint16_t>& voxels) {
  const std::vector<std::uint8_t> shuffled = shuffle(voxels);
  const auto size = static_cast<int>(shuffled.size());
  std::vector<std::uint8_t> packed(LZ4_COMPRESSBOUND(shuffled.size()));
  packed.resize(static_cast<std::size_t>(LZ4_compress_default(reinterpret_cast<const char*>(shuffled.data()),
                                                              reinterpret_cast<char*>(packed.data()), size,
                                                              static_cast<int>(packed.size()))));
  return packed;
}

Pattern foam_pattern(VoxelCoord shape) {
  struct Station {
    float position;  // From -1 to 1 across the volume.
    float sine;
    float cosine;
  };
  std::array<std::vector<Station>, kAxes> axes;
  for (int axis = 0; axis < kAxes; ++axis) {
    for (std::int64_t i = 0; i < shape[axis]; ++i) {
      const float position = (2 * static_cast<float>(i) + 1) / static_cast<float>(shape[axis]) - 1;
      const float phase = 4 * std::numbers::pi_v<float> * position;
      axes[static_cast<std::size_t>(axis)].push_back({position, std::sin(phase), std::cos(phase)});
    }
  }
  return [axes](VoxelCoord first, std::span<std::uint16_t> row) {
    noise_pattern(first, row);
    const Station z = axes[0][static_cast<std::size_t>(first.z)];
    const Station y = axes[1][static_cast<std::size_t>(first.y)];
    const Station* x = &axes[2][static_cast<std::size_t>(first.x)];
    const auto ramp = [](float value) { return std::clamp(value, 0.0F, 1.0F); };
    for (std::uint16_t& voxel : row) {
      const float radius =
          std::sqrt(z.position * z.position + y.position * y.position + x->position * x->position);
      const float gyroid = x->sine * y.cosine + y.sine * z.cosine + z.sine * x->cosine;
      const float wall =
          ramp(6 * (0.35F - std::abs(gyroid))) * ramp(40 * (0.9F - radius)) * (0.9F - 0.6F * radius);
      const float density = std::max(wall, ramp(40 * (0.25F - radius)));
      voxel = density > 0 ? static_cast<std::uint16_t>(4000 * density + static_cast<float>(voxel >> 12)) : 0;
      ++x;
    }
  };
}

std::vector<std::uint16_t> sample(const Pattern& pattern, VoxelCoord shape, const VoxelBox& box) {
  std::vector<std::uint16_t> voxels(static_cast<std::size_t>(box.count()));
  VoxelBox rows = box & VoxelBox{{}, shape};
  if (rows.empty()) return voxels;
  const auto length = static_cast<std::size_t>(rows.shape().x);
  rows.hi.x = rows.lo.x + 1;
  rows.for_each([&](VoxelCoord first) { pattern(first, {&voxels[box.index_of(first)], length}); });
  return voxels;
}

void write_volume(const std::string& path, VoxelCoord shape, const Pattern& pattern, Compression compression,
                  VoxelCoord chunk_shape) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const Grid<struct ChunkUnit> grid{
      VoxelCoord::per_axis([&](int i) { return std::min(chunk_shape[i], shape[i]); })};
  const auto file = own(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
  const auto space = own(H5Screate_simple(kAxes, to_hdf5(shape).data(), nullptr));
  const auto creation = own(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_chunk(creation.get(), kAxes, to_hdf5(grid.step).data()));
  if (compression != Compression::none) check(H5Pset_shuffle(creation.get()));
  if (compression == Compression::shuffle_gzip) check(H5Pset_deflate(creation.get(), kGzipLevel));
  if (compression == Compression::shuffle_lz4)
    check(H5Pset_filter(creation.get(), kLz4Filter, H5Z_FLAG_OPTIONAL, 0, nullptr));
  const auto dataset = own(
      H5Dcreate2(file.get(), "volume", H5T_STD_U16LE, space.get(), H5P_DEFAULT, creation.get(), H5P_DEFAULT));

  const auto chunks = grid.cells_touching({{}, shape}).hi;
  std::mutex writing;
  parallel_for(static_cast<std::size_t>(chunks.product()), [&](std::size_t index) {
    throw_if_interrupted();
    const auto i = static_cast<std::int64_t>(index);
    const VoxelBox chunk = grid.cell({i / chunks.x / chunks.y, i / chunks.x % chunks.y, i % chunks.x});
    const std::vector<std::uint16_t> voxels = sample(pattern, shape, chunk);
    if (std::ranges::all_of(voxels, [](std::uint16_t voxel) { return voxel == 0; })) return;
    const auto write = [&](std::span<const std::byte> bytes) {
      const std::scoped_lock lock(writing);
      H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // Each thread has its own setting.
      check(H5Dwrite_chunk(dataset.get(), H5P_DEFAULT, 0, to_hdf5(chunk.lo).data(), bytes.size(),
                           bytes.data()));
    };
    if (compression == Compression::none) {
      write(std::as_bytes(std::span(voxels)));
    } else {
      const std::vector<std::uint8_t> packed =
          compression == Compression::shuffle_gzip ? shuffle_and_gzip(voxels) : hdf5_lz4_chunk(voxels);
      write(std::as_bytes(std::span(packed)));
    }
  });
  check(H5Fflush(file.get(), H5F_SCOPE_LOCAL));
}

}  // namespace brickcache
