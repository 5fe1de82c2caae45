// One N5 dataset. Its attributes list the axes fastest first; here they are slowest first, as everywhere
// else.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cache/codec/chain.h"
#include "cache/source/objects/array.h"

namespace brickcache {

struct N5Format {
  /// What it cannot read, it refuses by name.
  explicit N5Format(const nlohmann::json& attributes);

  StoredIndex shape;
  StoredIndex chunk;
  StoredType stored;
  std::vector<Codec> codecs;
};

/// `listed` has the keys of all objects that exist, if they are known.
std::unique_ptr<Array> open_n5_dataset(std::shared_ptr<ObjectStore> store, const std::string& prefix,
                                       N5Format format, const Axes& axes, SharedListing listed);

}  // namespace brickcache
