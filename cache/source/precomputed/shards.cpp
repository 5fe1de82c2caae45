#include "cache/source/precomputed/shards.h"

#include <fmt/format.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "cache/codec/decompress.h"
#include "cache/source/objects/array.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kMaxMinishardIndexBytes = 64 * kMiB;
constexpr std::size_t kMaxKeptMinishardBytes = 4 * kMiB;
constexpr std::uint64_t kFarthestInShard = std::uint64_t{1} << 56;

/// The low half of MurmurHash3_x86_128, with seed 0, of a number's eight bytes. So few make no whole block.
std::uint64_t murmur_hash(std::uint64_t number) {
  std::array<std::uint32_t, 4> lanes{
      std::rotl(static_cast<std::uint32_t>(number) * 0x239b961bU, 15) * 0xab0e9789U,
      std::rotl(static_cast<std::uint32_t>(number >> 32) * 0xab0e9789U, 16) * 0x38b34ae5U};
  const auto spread = [&] {
    lanes[0] += lanes[1] + lanes[2] + lanes[3];
    for (std::uint32_t& lane : std::span(lanes).subspan(1)) lane += lanes[0];
  };
  for (std::uint32_t& lane : lanes) lane ^= sizeof number;
  spread();
  for (std::uint32_t& lane : lanes) {
    lane = (lane ^ lane >> 16) * 0x85ebca6bU;
    lane = (lane ^ lane >> 13) * 0xc2b2ae35U;
    lane ^= lane >> 16;
  }
  spread();
  return std::uint64_t{lanes[1]} << 32 | lanes[0];
}

std::uint64_t low_bits(std::uint64_t number, unsigned bits) {
  return bits >= 64 ? number : number & ((std::uint64_t{1} << bits) - 1);
}

Error damaged_shard_index() {
  return {ErrorCode::unreadable, "the shard's index is damaged"};
}

}  // namespace

Sharding::Sharding(const nlohmann::json& given) {
  const auto is_second = [&](const char* name, const char* first, const char* second) {
    const std::string value = given.value(name, first);
    if (value != first && value != second)
      throw Error(ErrorCode::unsupported,
                  fmt::format("the sharding's {} '{:.80}' is not supported", name, value));
    return value == second;
  };
  const auto bits = [&](const char* name, unsigned most) {
    if (!given.at(name).is_number_unsigned() || given[name] > most)
      throw Error(ErrorCode::unreadable, fmt::format("its sharding has {:.80} {}", given[name].dump(), name));
    return given[name].get<unsigned>();
  };
  is_second("@type", "neuroglancer_uint64_sharded_v1", "neuroglancer_uint64_sharded_v1");
  hashed = is_second("hash", "identity", "murmurhash3_x86_128");
  gzipped_indices = is_second("minishard_index_encoding", "raw", "gzip");
  gzipped_chunks = is_second("data_encoding", "raw", "gzip");
  preshift_bits = bits("preshift_bits", 64);
  minishard_bits = bits("minishard_bits", 32);
  shard_bits = bits("shard_bits", 64 - minishard_bits);
}

Shards::Shards(ObjectStore& store, std::string prefix, const Sharding& sharding, VoxelCoord grid)
    : store_(store), prefix_(std::move(prefix)), sharding_(sharding), grid_(grid) {
  std::size_t bits = 0;
  for (int axis = 0; axis < kAxes; ++axis) bits += std::bit_width(static_cast<std::uint64_t>(grid[axis] - 1));
  if (bits > 64) throw Error(ErrorCode::unreadable, "it has more chunks than shards can number");
}

/// Bits of x, y and z in turn, without those that are 0 for the whole grid.
std::uint64_t Shards::code_of(VoxelCoord place) const {
  std::uint64_t code = 0;
  for (int bit = 0, taken = 0; bit < 62; ++bit) {
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      if (std::int64_t{1} << bit < grid_[axis])
        code |= static_cast<std::uint64_t>(place[axis] >> bit & 1) << taken++;
    }
  }
  return code;
}

std::uint64_t Shards::minishard_of(std::uint64_t code) const {
  code = sharding_.preshift_bits == 64 ? 0 : code >> sharding_.preshift_bits;
  return low_bits(sharding_.hashed ? murmur_hash(code) : code,
                  sharding_.minishard_bits + sharding_.shard_bits);
}

std::string Shards::key_of(std::uint64_t minishard) const {
  return fmt::format("{}{:0{}x}.shard", prefix_, minishard >> sharding_.minishard_bits,
                     std::max((sharding_.shard_bits + 3) / 4, 1U));
}

/// Three rows: the steps from code to code, the gaps between chunks, and their lengths.
std::vector<Shards::Entry> Shards::parse_index(Buffer bytes) const {
  if (sharding_.gzipped_indices) {
    Buffer unpacked(std::min(gzip_length(bytes), kMaxMinishardIndexBytes));
    unpacked.resize(inflate_gzip(bytes, unpacked));
    bytes = std::move(unpacked);
  }
  if (bytes.size() % sizeof(Entry) != 0) throw damaged_shard_index();
  std::vector<Entry> entries(bytes.size() / sizeof(Entry));
  ConstBytes rest = bytes;
  for (const auto field : {&Entry::code, &Entry::offset, &Entry::bytes}) {
    for (Entry& entry : entries) entry.*field = take_little_endian(rest, 8);
  }
  Entry last{0, std::uint64_t{16} << sharding_.minishard_bits};
  for (Entry& entry : entries)
    last = entry = {last.code + entry.code, last.offset + last.bytes + entry.offset, entry.bytes};
  std::ranges::sort(entries, {}, &Entry::code);
  if (std::ranges::adjacent_find(entries, {}, &Entry::code) != entries.end()) throw damaged_shard_index();
  return entries;
}

std::vector<Object> Shards::fetch_ranges(const std::vector<ObjectRequest>& requests,
                                         const std::vector<Stamp>& stamps) {
  std::vector<Object> objects = store_.fetch(requests);
  if (std::ranges::equal(objects, stamps, std::not_fn(has_moved))) return objects;
  minishards_.clear();
  throw_changed();
}

void Shards::load_indices(const std::vector<std::uint64_t>& wanted) {
  std::vector<ObjectRequest> requests(wanted.size());
  std::ranges::transform(wanted, requests.begin(), [&](std::uint64_t minishard) {
    return ObjectRequest{key_of(minishard), 16, ObjectRequest::Part::range,
                         16 * low_bits(minishard, sharding_.minishard_bits)};
  });
  std::vector<Object> places = store_.fetch(requests);
  std::map<std::uint64_t, Minishard> loaded;
  std::vector<Minishard*> targets;
  std::vector<Stamp> stamps;
  requests.clear();
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Object& place = places[i];
    Minishard& minishard = loaded[wanted[i]] = {{{}, place.stamp, place.changed_ns, place.error}, {}};
    if (place.error || place.stamp == kAbsent) continue;
    store_.use(key_of(wanted[i]), place);
    ConstBytes rest = place.bytes;
    const auto [start, end] = std::array{take_little_endian(rest, 8), take_little_endian(rest, 8)};
    if (start > end || end > kFarthestInShard || end - start > kMaxMinishardIndexBytes) {
      minishard.shard.error = std::make_shared<Error>(damaged_shard_index());
    } else if (start < end) {
      requests.push_back({key_of(wanted[i]), end - start, ObjectRequest::Part::range,
                          (std::uint64_t{16} << sharding_.minishard_bits) + start});
      targets.push_back(&minishard);
      stamps.push_back(place.stamp);
    }
  }
  std::vector<Object> indices = fetch_ranges(requests, stamps);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    try {
      indices[i].found();
      store_.use(requests[i].key, indices[i]);
      targets[i]->entries = parse_index(std::move(indices[i].bytes));
    } catch (const Error& error) {
      targets[i]->shard.error =
          std::make_shared<Error>(error.code(), std::string("a minishard's index: ") + error.what());
    }
  }
  for (const auto& [number, minishard] : loaded)
    kept_bytes_ += 256 + minishard.entries.size() * sizeof(Entry);
  minishards_.merge(loaded);
}

std::vector<std::pair<std::string, Object>> Shards::fetch(const std::vector<VoxelCoord>& places,
                                                          std::uint64_t most_bytes) {
  if (kept_bytes_ > kMaxKeptMinishardBytes && minishards_.size() > 1) {
    minishards_.clear();
    kept_bytes_ = 0;
  }
  std::vector<std::uint64_t> wanted;
  for (const VoxelCoord place : places) {
    if (const std::uint64_t minishard = minishard_of(code_of(place));
        !minishards_.contains(minishard) && std::ranges::count(wanted, minishard) == 0)
      wanted.push_back(minishard);
  }
  load_indices(wanted);
  std::vector<std::pair<std::string, Object>> chunks(places.size());
  std::vector<ObjectRequest> requests;
  std::vector<Object*> targets;
  std::vector<Stamp> stamps;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const std::uint64_t code = code_of(places[i]);
    const auto& [shard, entries] = minishards_.at(minishard_of(code));
    auto& [key, object] =
        chunks[i] = {key_of(minishard_of(code)), Object{{}, shard.stamp, shard.changed_ns, shard.error}};
    const auto entry = std::ranges::lower_bound(entries, code, {}, &Entry::code);
    if (entry == entries.end() || entry->code != code) continue;
    if (entry->bytes == 0 || entry->bytes > most_bytes || entry->offset > kFarthestInShard) {
      object.error = std::make_shared<Error>(damaged_shard_index());
      continue;
    }
    requests.push_back({key, entry->bytes, ObjectRequest::Part::range, entry->offset});
    targets.push_back(&object);
    stamps.push_back(shard.stamp);
  }
  std::vector<Object> objects = fetch_ranges(requests, stamps);
  for (std::size_t i = 0; i < objects.size(); ++i) *targets[i] = std::move(objects[i]);
  std::erase_if(minishards_, [](const auto& minishard) { return bool(minishard.second.shard.error); });
  return chunks;
}

}  // namespace brickcache
