// The compressing HDF5 filters that need no plugin.
#pragma once

#include <hdf5.h>

#include "cache/codec/codecs.h"

namespace brickcache {

inline constexpr H5Z_filter_t kLz4Filter = 32004;

struct BuiltInFilter {
  H5Z_filter_t id;
  const char* name;
  std::size_t (*decode)(ConstBytes in, Bytes out, std::span<const unsigned> parameters);
};

/// Null if it is not one of them.
const BuiltInFilter* find_filter(H5Z_filter_t id);

/// For the pipelines that libhdf5 runs: scale-offset followed by LZ4, say.
void register_filters();

}  // namespace brickcache
