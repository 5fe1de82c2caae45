// Reads the chunks of a Zarr array: objects of their own, or ranges of a shard that its index points to.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "cache/codec/checksum.h"
#include "cache/codec/shuffle.h"
#include "cache/source/chunked.h"
#include "cache/source/zarr/keys.h"
#include "cache/source/zarr/sections.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kMaxKeptIndexBytes = kMiB;

class ZarrArray final : public Array {
 public:
  ZarrArray(std::shared_ptr<ZarrStore> store, std::string prefix, ZarrFormat format, Axes axes,
            SharedListing listed)
      : store_(std::move(store)),
        prefix_(std::move(prefix)),
        format_(std::move(format)),
        axes_(std::move(axes)),
        grid_{axes_.spatial(format_.chunk, 1)},
        per_object_(format_.sharding ? format_.sharding->chunks : StoredIndex(format_.shape.size(), 1)) {
    stored = format_.stored;
    level = {axes_.spatial(format_.shape, 1), grid_.step, bytes_in(format_.chunk, stored.width())};
    // A server's answer takes longer than decoding all of it.
    if (!store_->remote()) level.section = section_of(format_, axes_);
    if (level.section)
      level.chunk_bytes = static_cast<std::uint64_t>(level.section->product()) * stored.width();
    std::vector<std::string> names;
    names.reserve(format_.codecs.size() + 1);
    for (const Codec& each : format_.codecs) names.push_back(each.name);
    if (format_.sharding) names.emplace_back("sharding");
    if (!names.empty()) codec = fmt::format("{}", fmt::join(names, "+"));
    if (!listed) return;
    learn_separator(*listed, prefix_, format_);
    if (format_.fill != 0) return;
    std::int64_t written = 0;
    for_each_written(*listed, [&](const VoxelBox& /*box*/) { ++written; });
    if (written < objects().cells_touching(level.box()).count()) sparse_ = std::move(listed);
  }

  void prepare(std::span<const VoxelBox> tiles) override {
    fetched_.clear();
    if (Workspace::in_use()) indices_.clear();
    if (store_->remote()) fetch(tiles);
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    if (!fetched_.contains(place_of(tile.box.lo))) fetch({&tile.box, 1});
    return read_chunks(level.section.value_or(grid_.step), tile.box, [&](const VoxelBox& chunk) {
      const StoredIndex place = place_of(chunk.lo);
      if (!fetched_.contains(place)) fetch({&chunk, 1});
      Object object = std::move(fetched_.extract(place).mapped());
      store_->use(key_of(place), object);
      // No chunk has been found yet, so it must be absent under both names.
      if (format_.separators.size() > 1) store_->use(key_of(place, 1), object);
      try {
        decode(std::move(object), chunk, tile);
      } catch (const Error& error) {
        throw Error(error.code(), fmt::format("cannot read the chunk at {}, in {}: {}",
                                              to_string(chunk & tile.box), key_of(place), error.what()));
      }
    });
  }

  bool may_be_sparse() const override { return sparse_ != nullptr; }

  std::optional<std::vector<VoxelBox>> written() override {
    if (!sparse_) return std::nullopt;
    std::vector<VoxelBox> boxes;
    for_each_written(*sparse_, [&](const VoxelBox& box) { boxes.push_back(box); });
    return boxes;
  }

 private:
  StoredIndex place_of(VoxelCoord voxel) const {
    StoredIndex place = axes_.position(voxel);
    std::ranges::transform(place, format_.chunk, place.begin(), std::divides());
    return place;
  }

  std::string key_of(StoredIndex place, std::size_t separator = 0) const {
    std::ranges::transform(place, per_object_, place.begin(), std::divides());
    return prefix_ + format_.key(place, format_.separators[separator]);
  }

  /// Where nothing was listed, the first chunk that is found tells the separator.
  void try_other_separator(const std::vector<StoredIndex>& places, std::vector<ObjectRequest> requests,
                           std::vector<Object>& objects) {
    const auto any_found = [](const std::vector<Object>& fetched) {
      return std::ranges::any_of(fetched,
                                 [](const Object& each) { return !each.error && each.stamp != kAbsent; });
    };
    if (any_found(objects)) return format_.separators.pop_back();
    for (std::size_t i = 0; i < places.size(); ++i) requests[i].key = key_of(places[i], 1);
    std::vector<Object> others = store_->fetch(requests);
    const bool nested = any_found(others);
    if (nested) format_.separators.erase(0, 1);
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (nested || others[i].error) objects[i] = std::move(others[i]);
    }
  }

  Grid<VoxelUnit> objects() const { return {grid_.step * axes_.spatial(per_object_, 1)}; }

  /// What each object of this time point and channel covers.
  template <class Visit>
  void for_each_written(const Listing& listed, Visit visit) const {
    const Grid<VoxelUnit> grid = objects();
    const VoxelBox places = grid.cells_touching(level.box());
    StoredIndex first = place_of({});
    std::ranges::transform(first, per_object_, first.begin(), std::divides());
    StoredIndex place;
    for (const std::string_view key : listed.keys()) {
      if (!place_of_key(key, prefix_, format_, place)) continue;
      bool own = true;
      for (std::size_t i = 0; i < place.size(); ++i)
        own = own && (place[i] == first[i] ||
                      std::string_view("zyx").find(axes_.names()[i]) != std::string_view::npos);
      if (const VoxelCoord at = axes_.spatial(place, 0); own && places.contains(at))
        visit(grid.cell(at) & level.box());
    }
  }

  /// Into `fetched_`, all at once. Of a chunk with sections, only where it lies and how long it is.
  void fetch(std::span<const VoxelBox> boxes) {
    std::vector<StoredIndex> places;
    for (const VoxelBox& box : boxes)
      grid_.cells_touching(box).for_each(
          [&](VoxelCoord at) { places.push_back(place_of(grid_.cell(at).lo)); });
    const auto& sharding = format_.sharding;
    if (sharding) fetch_indices(*sharding, places);
    // No codec makes a chunk much longer.
    const std::uint64_t most_bytes = bytes_in(format_.chunk, stored.width()) / 4 * 5 + 4 * kKiB;
    std::vector<ObjectRequest> requests;
    std::vector<Object*> targets;
    for (const StoredIndex& place : places) {
      ObjectRequest request{key_of(place), most_bytes};
      Object& object = fetched_[place] = {};
      if (sharding && !find_in_shard(place, request, object)) continue;
      object.size = request.bytes;
      if (level.section) request = {request.key, 0, ObjectRequest::Part::range, request.offset};
      requests.push_back(std::move(request));
      targets.push_back(&object);
    }
    std::vector<Object> objects = store_->fetch(requests);
    if (format_.separators.size() > 1) try_other_separator(places, requests, objects);
    for (std::size_t i = 0; i < objects.size(); ++i) {
      const Stamp index_stamp = targets[i]->stamp;
      const bool moved = sharding && !objects[i].error && objects[i].stamp != index_stamp &&
                         objects[i].stamp != kNoStamp && index_stamp != kNoStamp;
      if (moved || (sharding && !objects[i].error && objects[i].stamp == kAbsent)) {
        indices_.clear();
        throw_changed();
      }
      if (sharding) objects[i].size = targets[i]->size;
      *targets[i] = std::move(objects[i]);
    }
    std::erase_if(indices_, [](const auto& index) { return bool(index.second.error); });
  }

  void fetch_indices(const ZarrSharding& sharding, const std::vector<StoredIndex>& places) {
    const std::uint64_t bytes = bytes_in(sharding.chunks, 16);
    if (indices_.size() * (bytes + 256) > kMaxKeptIndexBytes + 2 * bytes) indices_.clear();
    std::vector<ObjectRequest> requests;
    for (const StoredIndex& place : places) {
      const std::string key = key_of(place);
      if (indices_.contains(key) || std::ranges::count(requests, key, &ObjectRequest::key) > 0) continue;
      requests.push_back({key, bytes + (sharding.index_checksum ? 4 : 0),
                          sharding.index_first ? ObjectRequest::Part::range : ObjectRequest::Part::tail});
    }
    std::vector<Object> objects = store_->fetch(requests);
    for (std::size_t i = 0; i < objects.size(); ++i) {
      Object& index = indices_[requests[i].key] = std::move(objects[i]);
      try {
        if (!index.found()) continue;
        store_->use(requests[i].key, index);
        if (sharding.index_checksum) without_crc32c(index.bytes);
        if (sharding.index_big_endian) swap_byte_order(Bytes(index.bytes).first(bytes), 8);
      } catch (const Error& error) {
        index.error =
            std::make_shared<Error>(error.code(), std::string("the shard's index: ") + error.what());
      }
    }
  }

  /// Narrows the request to the chunk. False if there is nothing to fetch: `object` then has the outcome.
  bool find_in_shard(const StoredIndex& place, ObjectRequest& request, Object& object) const {
    const Object& index = indices_.at(request.key);
    object = {{}, index.stamp, index.changed_ns, index.error};
    if (index.error || index.stamp == kAbsent) return false;
    std::uint64_t entry = 0;
    for (std::size_t i = 0; i < place.size(); ++i) entry = entry * per_object_[i] + place[i] % per_object_[i];
    std::array<std::uint64_t, 2> range{};
    std::memcpy(range.data(), &index.bytes[entry * sizeof range], sizeof range);
    const auto [offset, bytes] = range;
    if (offset == UINT64_MAX && bytes == UINT64_MAX) return false;
    if (bytes == 0 || bytes > request.bytes || offset > INT64_MAX / 2) {
      object.error = std::make_shared<Error>(ErrorCode::unreadable, "the shard's index is damaged");
      return false;
    }
    request = {request.key, bytes, ObjectRequest::Part::range, offset};
    return true;
  }

  Buffer fetch_part(const std::string& key, const Object& chunk, std::uint64_t offset,
                    std::uint64_t bytes) const {
    Object part =
        std::move(store_->fetch({{key, bytes, ObjectRequest::Part::range, chunk.offset + offset}})[0]);
    store_->use(key, part);
    if (!part.found() || part.stamp != chunk.stamp) throw_changed();
    return std::move(part.bytes);
  }

  /// `chunk` may be a section.
  void decode(Object object, const VoxelBox& chunk, const VoxelView& tile) const {
    // An empty file is one that was cut short, but a shard has no bytes for a chunk that was never written.
    if (!object.found() || (format_.sharding && object.size == 0)) {
      if (format_.fill == 0) return zero_voxels(tile, chunk & tile.box);
      return gather_voxels(reinterpret_cast<const std::byte*>(&format_.fill), {}, tile, chunk & tile.box);
    }
    if (level.section) {
      const auto fetch =
          std::bind_front(&ZarrArray::fetch_part, this, key_of(place_of(chunk.lo)), std::cref(object));
      return read_section(format_, axes_, {object.size, fetch}, chunk, tile);
    }
    if (chunk == tile.box && level.chunk_bytes == tile.bytes() &&
        format_.strides == strides_of(format_.chunk, tile.width))
      return format_.decode(std::move(object.bytes), {tile.data, tile.bytes()});
    Buffer decoded(level.chunk_bytes);
    format_.decode(std::move(object.bytes), decoded);
    copy_from_chunk(decoded.data(), format_.chunk, format_.strides, axes_, chunk, tile);
  }

  std::shared_ptr<ZarrStore> store_;
  std::string prefix_;
  ZarrFormat format_;
  Axes axes_;
  Grid<VoxelUnit> grid_;
  StoredIndex per_object_;
  SharedListing sparse_;  // Null unless objects are known to be missing.
  std::map<StoredIndex, Object> fetched_;
  std::map<std::string, Object> indices_;
};

}  // namespace

std::unique_ptr<Array> open_zarr_array(std::shared_ptr<ZarrStore> store, const std::string& prefix,
                                       ZarrFormat format, const Axes& axes, SharedListing listed) {
  return std::make_unique<ZarrArray>(std::move(store), prefix, std::move(format), axes, std::move(listed));
}

}  // namespace brickcache
