// The JSON that describes the arrays of an object store, and the search for them.
#pragma once

#include <nlohmann/json.hpp>

#include "cache/source/axes.h"
#include "cache/store/object_store.h"

namespace brickcache {

/// Null if it is absent.
nlohmann::json read_json(ObjectStore& store, const std::string& key);

StoredIndex lengths_in(const nlohmann::json& list);

/// A node's name with one slash after each part. Throws `unsupported` if it leads out of the store.
std::string prefix_of(const std::string& name);

enum class NodeKind : std::uint8_t { other, group, volume };

/// The names of the volumes that lie in the root or in groups, as far as they can be listed. `judge` is given
/// a prefix.
std::vector<std::string> find_volumes(ObjectStore& store,
                                      const std::function<NodeKind(const std::string&)>& judge);

}  // namespace brickcache
