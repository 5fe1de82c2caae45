// Reads the chunks of a Zarr array: objects of their own, or ranges of a shard that its index points to.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "cache/codec/checksum.h"
#include "cache/codec/shuffle.h"
#include "cache/source/chunked.h"
#include "cache/source/objects/array.h"
#include "cache/source/zarr/keys.h"
#include "cache/source/zarr/sections.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kMaxKeptIndexBytes = kMiB;

class ZarrArray final : public ObjectArray {
 public:
  ZarrArray(std::shared_ptr<ObjectStore> objects, std::string prefix, ZarrFormat format, const Axes& chosen,
            SharedListing listed)
      : ObjectArray(std::move(objects), format.shape, format.chunk, format.stored, chosen),
        prefix_(std::move(prefix)),
        format_(std::move(format)),
        per_object_(format_.sharding ? format_.sharding->chunks : StoredIndex(format_.shape.size(), 1)) {
    if (store().favours_ranges()) level.section = section_of(format_, chosen);
    if (level.section)
      level.chunk_bytes = static_cast<std::uint64_t>(level.section->product()) * stored.width();
    codec = !format_.sharding        ? names_of(format_.codecs)
            : format_.codecs.empty() ? "sharding"
                                     : names_of(format_.codecs) + "+sharding";
    stream_bytes = usual_stream_bytes(chain_of(format_.codecs), level.chunk_bytes);
    if (listed) learn_separator(*listed, prefix_, format_);
    if (format_.fill == 0) learn_written(std::move(listed), per_object_);
  }

  void prepare(std::span<const VoxelBox> tiles) override {
    if (Workspace::in_use()) indices_.clear();
    ObjectArray::prepare(tiles);
  }

 private:
  bool find_place(std::string_view key, StoredIndex& place) const override {
    return place_of_key(key, prefix_, format_, place);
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
    std::vector<Object> others = store().fetch(requests);
    const bool nested = any_found(others);
    if (nested) format_.separators.erase(0, 1);
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (nested || others[i].error) objects[i] = std::move(others[i]);
    }
  }

  /// Of a chunk with sections, only where it lies and how long it is.
  std::vector<Fetched> fetch(const std::vector<StoredIndex>& places) override {
    const auto& sharding = format_.sharding;
    if (sharding) fetch_indices(*sharding, places);
    std::vector<Fetched> chunks(places.size());
    std::vector<ObjectRequest> requests;
    std::vector<Object*> targets;
    for (std::size_t i = 0; i < places.size(); ++i) {
      ObjectRequest request{key_of(places[i]), most_stored_bytes()};
      Object& object = chunks[i].object;
      if (sharding && !find_in_shard(places[i], request, object)) continue;
      object.size = request.bytes;
      if (level.section) request = {request.key, 0, ObjectRequest::Part::range, request.offset};
      requests.push_back(std::move(request));
      targets.push_back(&object);
    }
    std::vector<Object> objects = store().fetch(requests);
    if (format_.separators.size() > 1) try_other_separator(places, requests, objects);
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (sharding && has_moved(objects[i], targets[i]->stamp)) {
        indices_.clear();
        throw_changed();
      }
      if (sharding) objects[i].size = targets[i]->size;
      *targets[i] = std::move(objects[i]);
    }
    std::erase_if(indices_, [](const auto& index) { return bool(index.second.error); });
    for (std::size_t i = 0; i < places.size(); ++i) {
      chunks[i].key = key_of(places[i]);
      // No chunk has been found yet, so it must be absent under both names.
      if (format_.separators.size() > 1 && !chunks[i].object.error)
        chunks[i].absent_keys = {key_of(places[i], 1)};
    }
    return chunks;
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
    std::vector<Object> objects = store().fetch(requests);
    for (std::size_t i = 0; i < objects.size(); ++i) {
      Object& index = indices_[requests[i].key] = std::move(objects[i]);
      try {
        if (!index.found()) continue;
        store().use(requests[i].key, index);
        if (sharding.index_checksum) without_crc32c(index.bytes, SumPlace::end);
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
        std::move(store().fetch({{key, bytes, ObjectRequest::Part::range, chunk.offset + offset}})[0]);
    store().use(key, part);
    if (!part.found() || part.stamp != chunk.stamp) throw_changed();
    return std::move(part.bytes);
  }

  void decode(Fetched fetched, const VoxelBox& chunk, const VoxelView& tile) const override {
    Object& object = fetched.object;
    // An empty file is one that was cut short, but a shard has no bytes for a chunk that was never written.
    if (!object.found() || (format_.sharding && object.size == 0)) {
      if (format_.fill == 0) return zero_voxels(tile, chunk & tile.box);
      return gather_voxels(reinterpret_cast<const std::byte*>(&format_.fill), {}, tile, chunk & tile.box);
    }
    if (level.section) {
      const auto part = std::bind_front(&ZarrArray::fetch_part, this, fetched.key, std::cref(object));
      return read_section(format_, axes(), {object.size, part}, chunk, tile);
    }
    if (chunk == tile.box && level.chunk_bytes == tile.bytes() &&
        format_.strides == strides_of(format_.chunk, tile.width))
      return format_.decode(std::move(object.bytes), {tile.data, tile.bytes()});
    Buffer decoded(level.chunk_bytes);
    format_.decode(std::move(object.bytes), decoded);
    copy_from_chunk(decoded.data(), format_.chunk, format_.strides, axes(), chunk, tile);
  }

  bool hand_over_chunk(const Fetched& fetched, const VoxelBox& /*chunk*/, const VoxelBox& region,
                       TilePacker& packer) const override {
    const Object& object = fetched.object;
    if (object.size == 0 && object.bytes.empty()) return false;
    StoredChunk chunk = stored_chunk(object.bytes, format_.codecs, format_.chunk, format_.strides, region);
    BloscRange range;
    if (level.section) {
      const auto part = std::bind_front(&ZarrArray::fetch_part, this, fetched.key, std::cref(object));
      range = cut_blosc_range({object.size, part}, chunk.decoded_bytes, chunk.first, level.chunk_bytes);
      if (range.plain) chunk.codecs.clear();
      chunk.bytes = range.bytes;
      chunk.decoded_bytes = range.decoded_bytes;
      chunk.first = range.first;
    }
    packer.add(chunk);
    return true;
  }

  std::string prefix_;
  ZarrFormat format_;
  StoredIndex per_object_;
  std::map<std::string, Object> indices_;
};

}  // namespace

std::unique_ptr<Array> open_zarr_array(std::shared_ptr<ObjectStore> store, const std::string& prefix,
                                       ZarrFormat format, const Axes& axes, SharedListing listed) {
  return std::make_unique<ZarrArray>(std::move(store), prefix, std::move(format), axes, std::move(listed));
}

}  // namespace brickcache
