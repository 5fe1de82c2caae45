#include "cache/source/objects/array.h"

#include <fmt/format.h>

#include <algorithm>

#include "cache/source/chunked.h"
#include "proto/byte_size.h"

namespace brickcache {

ObjectArray::ObjectArray(std::shared_ptr<ObjectStore> store, const StoredIndex& shape, StoredIndex chunk,
                         StoredType type, Axes axes)
    : store_(std::move(store)), chunk_(std::move(chunk)), axes_(std::move(axes)) {
  if (chunk_.size() != shape.size())
    throw Error(ErrorCode::unreadable, "its chunks have another number of axes than its shape");
  stored = type;
  grid_ = {axes_.spatial(chunk_, 1)};
  level = {axes_.spatial(shape, 1), grid_.step, bytes_in(chunk_, stored.width())};
}

void ObjectArray::prepare(std::span<const VoxelBox> tiles) {
  fetched_.clear();
  if (store_->remote()) fetch_boxes(tiles);
}

std::vector<Damage> ObjectArray::read(const VoxelView& tile) {
  if (!fetched_.contains(place_of(tile.box.lo))) fetch_boxes({&tile.box, 1});
  return read_chunks(level.section.value_or(grid_.step), tile.box, [&](const VoxelBox& chunk) {
    const StoredIndex place = place_of(chunk.lo);
    if (!fetched_.contains(place)) fetch_boxes({&chunk, 1});
    Fetched fetched = std::move(fetched_.extract(place).mapped());
    const std::string key = fetched.key;
    use(fetched);
    try {
      decode(std::move(fetched), chunk, tile);
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("cannot read the chunk at {}, in {}: {}",
                                            to_string(chunk & tile.box), key, error.what()));
    }
  });
}

void ObjectArray::use(const Fetched& fetched) const {
  store_->use(fetched.key, fetched.object);
  for (const std::string& other : fetched.absent_keys) store_->use(other, {});
}

bool ObjectArray::hand_over(const VoxelBox& tile, TilePacker& packer) {
  if (!fetched_.contains(place_of(tile.lo))) fetch_boxes({&tile, 1});
  const Grid<VoxelUnit> units{level.section.value_or(grid_.step)};
  bool all = true;
  units.cells_touching(tile).for_each([&](VoxelCoord at) {
    const VoxelBox chunk = units.cell(at);
    const auto found = fetched_.find(place_of(chunk.lo));
    all = all && found != fetched_.end() && found->second.object.found();
    if (!all) return;
    use(found->second);
    all = hand_over_chunk(found->second, chunk, chunk & tile, packer);
  });
  // Otherwise `read` takes them, and a server is not asked twice.
  if (all)
    grid_.cells_touching(tile).for_each([&](VoxelCoord at) { fetched_.erase(place_of(grid_.cell(at).lo)); });
  return all;
}

StoredChunk ObjectArray::stored_chunk(ConstBytes bytes, const std::vector<Codec>& codecs,
                                      const StoredIndex& shape, const StoredIndex& strides,
                                      const VoxelBox& region) const {
  return {bytes,
          chain_of(codecs),
          bytes_in(shape, stored.width()),
          stored.big_endian,
          region,
          offset_in_chunk(chunk_, strides, axes_, region.lo),
          axes_.spatial(strides, 0)};
}

void ObjectArray::fetch_boxes(std::span<const VoxelBox> boxes) {
  std::vector<StoredIndex> places;
  for (const VoxelBox& box : boxes)
    grid_.cells_touching(box).for_each([&](VoxelCoord at) { places.push_back(place_of(grid_.cell(at).lo)); });
  if (places.empty()) return;
  std::vector<Fetched> chunks = fetch(places);
  for (std::size_t i = 0; i < places.size(); ++i) fetched_[places[i]] = std::move(chunks[i]);
}

void ObjectArray::paste_dense(const StoredIndex& shape, const std::function<void(Bytes)>& decode,
                              const VoxelBox& chunk, const VoxelView& tile) const {
  const std::uint64_t bytes = bytes_in(shape, tile.width);
  if (tile.box == VoxelBox{chunk.lo, chunk.lo + axes_.spatial(shape, 1)} && bytes == tile.bytes())
    return decode({tile.data, tile.bytes()});
  Buffer decoded(bytes);
  decode(decoded);
  copy_from_chunk(decoded.data(), chunk_, strides_of(shape, tile.width), axes_, chunk, tile);
}

StoredIndex ObjectArray::place_of(VoxelCoord voxel) const {
  StoredIndex place = axes_.position(voxel);
  std::ranges::transform(place, chunk_, place.begin(), std::divides());
  return place;
}

std::uint64_t ObjectArray::most_stored_bytes() const {
  return bytes_in(chunk_, stored.width()) / 4 * 5 + 4 * kKiB;
}

void ObjectArray::learn_written(SharedListing listed, StoredIndex per_object) {
  if (!listed || level.box().empty()) return;
  per_object_ = per_object.empty() ? StoredIndex(chunk_.size(), 1) : std::move(per_object);
  std::int64_t written = 0;
  for_each_written(*listed, [&](const VoxelBox& /*box*/) { ++written; });
  if (written < objects().cells_touching(level.box()).count()) sparse_ = std::move(listed);
}

std::optional<std::vector<VoxelBox>> ObjectArray::written() {
  if (!sparse_) return std::nullopt;
  std::vector<VoxelBox> boxes;
  for_each_written(*sparse_, [&](const VoxelBox& box) { boxes.push_back(box); });
  return boxes;
}

/// What each object of this time point and channel covers.
void ObjectArray::for_each_written(const Listing& listed,
                                   const std::function<void(const VoxelBox&)>& visit) const {
  const Grid<VoxelUnit> grid = objects();
  const VoxelBox places = grid.cells_touching(level.box());
  StoredIndex first = place_of({});
  std::ranges::transform(first, per_object_, first.begin(), std::divides());
  StoredIndex place;
  for (const std::string_view key : listed.keys()) {
    if (!find_place(key, place)) continue;
    bool own = true;
    for (std::size_t i = 0; i < place.size(); ++i)
      own = own && (place[i] == first[i] ||
                    std::string_view("zyx").find(axes_.names()[i]) != std::string_view::npos);
    if (const VoxelCoord at = axes_.spatial(place, 0); own && places.contains(at))
      visit(grid.cell(at) & level.box());
  }
}

bool has_moved(const Object& range, Stamp of_index) {
  return !range.error && (range.stamp == kAbsent ||
                          (range.stamp != of_index && range.stamp != kNoStamp && of_index != kNoStamp));
}

}  // namespace brickcache
