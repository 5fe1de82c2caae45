#include "cache/reader/derived_chunks.h"

#include "cache/reader/downsample.h"

namespace brickcache {

ValueRange load_chunk(const LevelStore& store, int level, BrickFormat brick, const VoxelView& chunk) {
  const std::string name = LevelStore::chunk_name(level, brick.covering(chunk.box).lo);
  const auto range = store.load(name, {chunk.data, chunk.bytes()}, chunk.width);
  if (!range) {
    throw Error(ErrorCode::not_found,
                "its derived levels keep vanishing from the cache folder: --cache-size may be too small");
  }
  return *range;
}

void build_chunk(const LevelStore& store, const ReaderTask& task, const ReaderTask::Derive& order,
                 const DerivedLevel& level, std::span<const std::byte> arena) {
  const BrickFormat brick = task.brick;
  const std::size_t width = width_of(level.type);
  const auto view_in = [&](std::vector<std::byte>& memory, const VoxelBox& box) {
    memory.resize(static_cast<std::size_t>(box.count()) * width);
    return VoxelView{memory.data(), box, width};
  };
  const VoxelBox box = brick.core(order.brick) & VoxelBox{{}, level.shape};
  std::vector<std::byte> children;
  std::vector<std::byte> chunk;
  const VoxelView fine = view_in(
      children, VoxelBox{box.lo * level.factor, box.hi * level.factor} & VoxelBox{{}, level.finer_shape});

  ValueRange range;
  for (const DeriveInput& input : order.inputs) {
    const VoxelBox part = brick.core(input.chunk) & fine.box;
    if (input.from == DeriveInput::From::store) {
      const VoxelView child = view_in(chunk, part);
      range.widen(load_chunk(store, level.index - 1, brick, child));
      copy_voxels(child.as_const(), fine, part);
    } else if (input.from == DeriveInput::From::block) {
      range.widen(input.range);
      copy_voxels({&arena[input.block.offset], input.block.box, width}, fine, part);
    } else {
      range.widen({0, 0});
    }
  }
  downsample(fine.as_const(), view_in(chunk, box), level.factor, level.type, task.source.spec.labels,
             level.missing);
  store.save(LevelStore::chunk_name(level.index, order.brick), chunk, width, range);
}

}  // namespace brickcache
