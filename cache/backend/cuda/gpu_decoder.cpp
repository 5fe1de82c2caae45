#include "cache/backend/cuda/gpu_decoder.h"

#include <fmt/format.h>

#include <cstring>

#include "cache/backend/cuda/tile_kernels.h"
#include "cache/warp/streams.h"
#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_tile_kernels, BRICKCACHE_TILE_FATBIN);

// NOLINTBEGIN(performance-no-int-to-ptr): the driver passes addresses as integers.
namespace brickcache {
namespace {

static_assert(kMaxTilesInJob * sizeof(warp::TileOrder) <= kOrderBytes);
static_assert(kMaxTilesInSet * sizeof(void*) + sizeof(warp::BrickOrder) <= kOrderBytes);

constexpr std::uint64_t kVoxelsForThread = 64;

}  // namespace

GpuDecoder::GpuDecoder(const CudaDevice& cuda, const MemoryPlan& plan, CUdeviceptr pool,
                       std::span<const std::byte> arena)
    : cuda_(cuda),
      plan_(plan),
      pool_(reinterpret_cast<std::uint8_t*>(pool)),
      arena_(arena),
      brick_parts_(static_cast<std::size_t>(ceil_div(plan.brick.edge() * plan.brick.edge(), kTileThreads))),
      module_(cuda.load_module(brickcache_tile_kernels)),
      pinned_(cuda.allocate_pinned(2 * kAllLanes * kOrderBytes)) {
  // This loads each. Later, a renderer might have left no memory for that.
  const auto find = [&](const std::string& name) {
    CUfunction kernel = nullptr;
    cuda.check(cuda.cuModuleGetFunction(&kernel, module_.get(), name.c_str()), "find a decoding kernel");
    return kernel;
  };
  decoders_ = {{warp::Lz4Family::kKinds, find("streams_lz4")},
               {warp::DeflateFamily::kKinds, find("streams_deflate")},
               {warp::ZstdFamily::kKinds, find("streams_zstd")}};
  for (std::size_t i = 0; i < kWidthClasses; ++i) {
    unshufflers_.push_back(find(fmt::format("unshuffle_{}", 1 << i)));
    cutters_.push_back(find(fmt::format("cut_{}", 1 << i)));
  }
  for (std::size_t i = 0; i <= static_cast<std::size_t>(VoxelType::float64); ++i)
    measurers_.push_back(find(fmt::format("measure_{}", traits_of(static_cast<VoxelType>(i)).name)));
}

void GpuDecoder::launch(CUfunction kernel, std::array<std::size_t, 2> grid, unsigned threads,
                        std::vector<void*> arguments, const Lane& lane) const {
  cuda_.check(cuda_.cuLaunchKernel(kernel, static_cast<unsigned>(grid[0]), static_cast<unsigned>(grid[1]), 1,
                                   threads, 1, 1, 0, lane.stream, arguments.data(), nullptr),
              "start a decoding kernel");
}

CUdeviceptr GpuDecoder::send_orders(std::size_t bytes, const Lane& lane) const {
  const auto address = reinterpret_cast<CUdeviceptr>(pool_ + plan_.order_offset(lane.index));
  cuda_.check(cuda_.cuMemcpyHtoDAsync(address, orders_of(lane), bytes, lane.stream),
              "copy a kernel's orders");
  return address;
}

/// Neighbours go in one copy, but none may cross two segments of the arena.
void GpuDecoder::send_tiles(const DecodeJob& job, std::span<const warp::TileOrder> orders,
                            const Lane& lane) const {
  for (std::size_t first = 0, end = 1; first < orders.size(); first = end++) {
    const std::uint64_t from = job.tiles[first].from.offset;
    std::uint64_t bytes = job.tiles[first].from.extent_bytes();
    for (;
         end < orders.size() && job.tiles[end].from.offset == from + bytes &&
         orders[end].packed == orders[first].packed + bytes && (from + bytes) % plan_.pool.segment_bytes != 0;
         ++end)
      bytes += job.tiles[end].from.extent_bytes();
    cuda_.check(cuda_.cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(orders[first].packed), &arena_[from],
                                        bytes, lane.stream),
                "copy packed tiles");
  }
}

std::vector<bool> GpuDecoder::decode(const DecodeJob& job, const Lane& lane) const {
  const std::vector<warp::TileOrder> orders = tile_orders(job, plan_, pool_);
  send_tiles(job, orders, lane);
  auto* const packed = reinterpret_cast<warp::TileOrder*>(orders_of(lane));
  auto* failed = reinterpret_cast<std::uint32_t*>(results_of(lane));
  std::uint32_t count = 0;
  PackedSize all;
  std::uint64_t most_voxels = 0;
  for (const warp::TileOrder& order : orders) {
    if (order.size.plain()) continue;
    failed[count] = 0;
    packed[count++] = order;
    all.streams += order.size.streams;
    all.kinds |= order.size.kinds;
    most_voxels = std::max<std::uint64_t>(most_voxels, order.size.decoded_bytes / job.width);
  }
  if (count > 0) {
    CUdeviceptr sent = send_orders(count * sizeof(warp::TileOrder), lane);
    for (const auto& [kinds, kernel] : decoders_) {
      if ((kinds & all.kinds) != 0)
        launch(kernel, {all.streams, 1}, warp::kThreads, {&sent, &count, static_cast<void*>(&failed)}, lane);
    }
    launch(unshufflers_[width_class(job.width)],
           {count, std::max<std::uint64_t>(most_voxels / (kTileThreads * kVoxelsForThread), 1)}, kTileThreads,
           {&sent, static_cast<void*>(&failed)}, lane);
  }
  lane.finish();
  std::vector<bool> decoded;
  decoded.reserve(orders.size());
  for (const warp::TileOrder& order : orders) decoded.push_back(order.size.plain() || *failed++ == 0);
  return decoded;
}

std::size_t GpuDecoder::run_on_bricks(CUfunction kernel, std::span<const TiledBrick> bricks,
                                      const Lane& lane) const {
  // The orders fill the lane's table from its start, and their tiles' addresses follow.
  std::vector<warp::BrickOrder> orders;
  std::vector<const std::uint8_t*> tiles;
  std::vector<std::size_t> firsts{0};
  for (const TiledBrick& brick :
       bricks.first(std::min(bricks.size(), kOrderBytes / sizeof(warp::ColumnValues) / brick_parts_))) {
    const warp::BrickOrder order = brick_order(brick, pool_, tiles);
    if ((orders.size() + 1) * sizeof order + std::span(tiles).size_bytes() > kOrderBytes) break;
    orders.push_back(order);
    firsts.push_back(tiles.size());
  }
  const std::size_t order_bytes = std::span(orders).size_bytes();
  const std::size_t tile_bytes = firsts.back() * sizeof(void*);
  for (std::size_t i = 0; i < orders.size(); ++i)
    orders[i].tiles =
        reinterpret_cast<const std::uint8_t* const*>(pool_ + plan_.order_offset(lane.index) + order_bytes) +
        firsts[i];
  std::memcpy(orders_of(lane), orders.data(), order_bytes);
  std::memcpy(orders_of(lane) + order_bytes, static_cast<const void*>(tiles.data()), tile_bytes);
  CUdeviceptr sent = send_orders(order_bytes + tile_bytes, lane);
  std::byte* results = results_of(lane);
  launch(kernel, {brick_parts_, orders.size()}, kTileThreads, {&sent, static_cast<void*>(&results)}, lane);
  lane.finish();
  return orders.size();
}

std::vector<BrickValues> GpuDecoder::measure(std::span<const TiledBrick> bricks, const Lane& lane) const {
  std::vector<BrickValues> values(bricks.size());
  for (std::size_t done = 0; done < bricks.size();) {
    const std::size_t count = run_on_bricks(measurers_.at(static_cast<std::size_t>(bricks[0].tiles->type)),
                                            bricks.subspan(done), lane);
    const auto* const parts = reinterpret_cast<const warp::ColumnValues*>(results_of(lane));
    for (std::size_t i = 0; i < count * brick_parts_; ++i) merge(values[done + i / brick_parts_], parts[i]);
    done += count;
  }
  return values;
}

void GpuDecoder::cut(std::span<const TiledBrick> bricks, std::size_t width, const Lane& lane) const {
  while (!bricks.empty()) bricks = bricks.subspan(run_on_bricks(cutters_[width_class(width)], bricks, lane));
}

}  // namespace brickcache
// NOLINTEND(performance-no-int-to-ptr)
