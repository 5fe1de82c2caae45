#include "client/pool/cuda_gatherer.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "client/pool/gather_kernel.h"
#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_gather_kernels, BRICKCACHE_GATHER_FATBIN);

namespace brickcache {

CudaGatherer::CudaGatherer(const CudaDevice& cuda)
    : cuda_(cuda), module_(cuda.load_module(brickcache_gather_kernels)) {
  const CudaDevice::Scope scope(cuda);
  for (std::size_t i = 0; i < kernels_.size(); ++i) {
    for (const auto& [kernel, name] :
         {std::pair(&kernels_[i], "gather_"), {&slot_kernels_[i], "from_slots_"}})
      cuda.check(cuda.cuModuleGetFunction(kernel, module_.get(), (name + std::to_string(1 << i)).c_str()),
                 "find a gathering kernel");
  }
}

void CudaGatherer::gather_slots(std::span<const SlottedPiece> pieces, std::span<const std::uint64_t> offsets,
                                CUdeviceptr pool, BrickFormat brick, const PoolView::Output& output) const {
  static_assert(SlotList::kEntryWords + SlottedPiece::kMaxBricks <= SlotList::kWords);
  constexpr std::uint32_t kMaxBlocks = 1U << 30;
  const auto word = [](auto value) { return static_cast<std::uint32_t>(value); };
  const PieceLayout& layout = output.layout;
  // A step beyond a brick is never taken within a piece.
  const auto step = [&](int axis) { return word(std::min<std::int64_t>(layout.step[axis], brick.size)); };
  SlotList list{pool + VoxelBox{{}, VoxelCoord::all(brick.edge())}.index_of(VoxelCoord::all(brick.ghost)) *
                           layout.width,
                layout.stride.z,
                layout.stride.y,
                static_cast<std::int32_t>(layout.stride.x),
                {step(0), step(1), step(2)},
                word(brick.size),
                word((std::uint64_t{1} << 32) / word(brick.size) + 1),
                word(brick.edge()),
                0,
                {}};
  std::uint32_t table = SlotList::kWords;
  std::uint32_t blocks = 0;
  const auto launch = [&] {
    if (list.count == 0) return;
    const CudaDevice::Scope scope(cuda_);
    void* argument = &list;
    cuda_.check(cuda_.cuLaunchKernel(slot_kernels_[std::countr_zero(layout.width)], blocks, 1, 1,
                                     kGatherThreads, 1, 1, 0, output.stream, &argument, nullptr),
                "put patches together");
    list.count = blocks = 0;
    table = SlotList::kWords;
  };
  for (const auto& [piece, bricks] : pieces) {
    const auto own = offsets.first(static_cast<std::size_t>(bricks.count()));
    offsets = offsets.subspan(own.size());
    if (std::ranges::all_of(own, [](std::uint64_t offset) { return offset == kNotInSlot; })) continue;
    if (std::size_t{list.count + 1} * SlotList::kEntryWords + own.size() > table || blocks > kMaxBlocks)
      launch();
    table -= word(own.size());
    std::ranges::transform(own, &list.words[table],
                           [&](std::uint64_t offset) { return word(offset / SlotList::kOffsetUnit); });
    const VoxelCoord first = piece.from - brick.core(bricks.lo).lo;
    const auto half = [](std::int64_t value) { return static_cast<std::uint16_t>(value); };
    const SlotList::Entry entry{
        reinterpret_cast<CUdeviceptr>(output.data) + static_cast<std::uint64_t>(piece.to) * layout.width,
        blocks,
        half(table),
        {half(piece.count.z), half(piece.count.y), half(piece.count.x)},
        {half(first.z), half(first.y), half(first.x)},
        half(bricks.shape().y),
        half(bricks.shape().x)};
    std::memcpy(&list.words[std::size_t{list.count++} * SlotList::kEntryWords], &entry, sizeof entry);
    blocks += word(ceil_div(piece.count.z, SlotList::kPlanes) *
                   ceil_div(piece.count.y * piece.count.x, kGatherThreads));
  }
  launch();
}

void CudaGatherer::gather(std::span<const FoundPiece> pieces, const PieceLayout& layout, std::byte* out,
                          CUstream stream) const {
  if (pieces.empty()) return;
  const auto shape_of = [](const FoundPiece& found) { return found.box.shape(); };
  const auto is_whole = [](const FoundPiece& found) { return found.piece.count == found.box.shape(); };
  const auto is_like_first = [&](const FoundPiece& found) {
    return shape_of(found) == shape_of(pieces.front());
  };
  const bool whole = layout.step == VoxelCoord::all(1) && std::ranges::all_of(pieces, is_whole);
  // A launch has one set of strides, and the tiles at a level's faces have other shapes.
  if (!whole && !std::ranges::all_of(pieces, is_like_first)) {
    std::vector<FoundPiece> sorted(pieces.begin(), pieces.end());
    const auto others = std::ranges::partition(sorted, is_like_first);
    gather({sorted.begin(), others.begin()}, layout, out, stream);
    return gather(others, layout, out, stream);
  }
  const CudaDevice::Scope scope(cuda_);
  GatherList list{
      layout.stride.z, layout.stride.y, static_cast<std::int32_t>(layout.stride.x), 0, 0, 1, whole, {}};
  if (!whole) {
    // A step beyond the array is never taken within a piece.
    const VoxelCoord shape = pieces.front().box.shape();
    const auto step = VoxelCoord::per_axis([&](int i) { return std::min(layout.step[i], shape[i]); });
    list.from_z = static_cast<std::uint32_t>(step.z * shape.y * shape.x);
    list.from_y = static_cast<std::uint32_t>(step.y * shape.x);
    list.from_x = static_cast<std::uint32_t>(step.x);
  }
  unsigned listed = 0;
  std::int64_t planes = 0;
  std::int64_t area = 0;
  for (const FoundPiece& found : pieces) {
    const Piece& piece = found.piece;
    list.pieces[listed] = {
        reinterpret_cast<CUdeviceptr>(found.array) + found.box.index_of(piece.from) * layout.width,
        reinterpret_cast<CUdeviceptr>(out) + static_cast<std::uint64_t>(piece.to) * layout.width,
        static_cast<std::uint16_t>(piece.count.z), static_cast<std::uint16_t>(piece.count.y),
        static_cast<std::uint16_t>(piece.count.x)};
    planes = std::max(planes, piece.count.z);
    area = std::max(area, piece.count.y * piece.count.x);
    if (++listed < kPiecesPerLaunch && &found != &pieces.back()) continue;
    void* argument = &list;
    cuda_.check(cuda_.cuLaunchKernel(kernels_[std::countr_zero(layout.width)],
                                     static_cast<unsigned>(ceil_div(planes, kGatherPlanes)), listed,
                                     static_cast<unsigned>(ceil_div(area, kGatherArea)), kGatherThreads, 1, 1,
                                     0, stream, &argument, nullptr),
                "put patches together");
    listed = 0;
    planes = area = 0;
  }
}

}  // namespace brickcache
