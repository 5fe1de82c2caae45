// How one Zarr array, of version 2 or 3, is stored.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cache/codec/chain.h"
#include "cache/source/axes.h"
#include "cache/source/source.h"
#include "cache/store/object_store.h"

namespace brickcache {

struct ZarrSharding {
  StoredIndex chunks;  ///< In a shard, along each axis.
  bool index_first = false;
  bool index_big_endian = false;
  bool index_checksum = false;
};

struct ZarrFormat {
  /// From a .zarray or a zarr.json. What it cannot read, it refuses by name.
  explicit ZarrFormat(const nlohmann::json& metadata);

  /// Of the object at this place in the grid of chunks, or of shards.
  std::string key(const StoredIndex& place, char between) const;

  /// Into native voxels, checking every length and checksum.
  void decode(Buffer bytes, Bytes out) const;

  StoredIndex shape;
  StoredIndex chunk;    ///< What is decoded at once: the inner chunk, if there are shards.
  StoredIndex strides;  ///< Of a decoded chunk, which may be transposed.
  StoredType stored;
  std::uint64_t fill = 0;               ///< The bits of a native voxel.
  std::vector<Codec> codecs;            ///< In the order of writing.
  std::uint64_t blosc_block_bytes = 1;  ///< As far as the metadata tells.
  std::optional<ZarrSharding> sharding;
  std::string key_prefix;
  /// Until version 2 had a field for it, both were in use, and only the store knew which.
  std::string separators = "./";
};

/// `listed` has the keys of all objects that exist, if they are known.
std::unique_ptr<Array> open_zarr_array(std::shared_ptr<ObjectStore> store, const std::string& prefix,
                                       ZarrFormat format, const Axes& axes, SharedListing listed);

}  // namespace brickcache
