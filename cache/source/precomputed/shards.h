// Neuroglancer's sharded format. A hash of a chunk's Morton code chooses a shard, and a minishard in it. The
// shard starts with the places of the minishards' indices, and those have the places of the chunks.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "cache/store/object_store.h"

namespace brickcache {

struct Sharding {
  explicit Sharding(const nlohmann::json& given);

  unsigned preshift_bits = 0;
  unsigned minishard_bits = 0;
  unsigned shard_bits = 0;
  bool hashed = false;
  bool gzipped_indices = false;
  bool gzipped_chunks = false;
};

class Shards {
 public:
  /// For a grid of so many chunks. The store outlives it.
  Shards(ObjectStore& store, std::string prefix, const Sharding& sharding, VoxelCoord grid);

  std::string key_at(VoxelCoord place) const { return key_of(minishard_of(code_of(place))); }

  /// The key of each one's shard, and its stored bytes: none if the shard does not have it.
  std::vector<std::pair<std::string, Object>> fetch(const std::vector<VoxelCoord>& places,
                                                    std::uint64_t most_bytes);

 private:
  struct Entry {
    std::uint64_t code = 0;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  struct Minishard {
    Object shard;                ///< Without bytes.
    std::vector<Entry> entries;  ///< By their codes.
  };

  std::uint64_t code_of(VoxelCoord place) const;
  std::uint64_t minishard_of(std::uint64_t code) const;  // Counted through all shards.
  std::string key_of(std::uint64_t minishard) const;
  void load_indices(const std::vector<std::uint64_t>& wanted);
  std::vector<Entry> parse_index(Buffer bytes) const;
  std::vector<Object> fetch_ranges(const std::vector<ObjectRequest>& requests,
                                   const std::vector<Stamp>& stamps);

  ObjectStore& store_;
  std::string prefix_;
  Sharding sharding_;
  VoxelCoord grid_;
  std::map<std::uint64_t, Minishard> minishards_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace brickcache
