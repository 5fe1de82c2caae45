// The names of a Zarr array's objects. `prefix` is the array's own, and ends in a slash unless it is empty.
#pragma once

#include "cache/source/zarr/metadata.h"

namespace brickcache {

/// Finds the place in the grid that a key names. False unless it is written as the metadata says. An open
/// goes through all keys, so this allocates nothing.
bool place_of_key(std::string_view key, const std::string& prefix, const ZarrFormat& format,
                  StoredIndex& place);

/// Leaves the format one separator. Throws if there are chunks, but none under the name that it should have:
/// all would be read as fill.
void learn_separator(const Listing& listed, const std::string& prefix, ZarrFormat& format);

/// Of these arrays, if all is written. None if that is more than `most`, or a separator is not known.
std::vector<std::string> all_keys_of(std::span<const ZarrFormat> formats,
                                     std::span<const std::string> prefixes, std::size_t most);

}  // namespace brickcache
