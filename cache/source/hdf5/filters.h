// The HDF5 filters that need no plugin.
#pragma once

#include <hdf5.h>

#include <optional>

#include "cache/codec/chain.h"

namespace brickcache {

inline constexpr H5Z_filter_t kLz4Filter = 32004;

/// Nothing if it is not one of them.
std::optional<Codec> built_in_codec(H5Z_filter_t id, std::span<const unsigned> parameters);

/// For the pipelines that libhdf5 runs: scale-offset followed by LZ4, say.
void register_filters();

}  // namespace brickcache
