// Runs a plugin's filter outside libhdf5's pipeline, which would not notice a chunk that decodes short.
#pragma once

#include <hdf5.h>

#include "cache/codec/buffer.h"

namespace brickcache {

/// Has libhdf5 find and load it. Null if it is not installed, or is part of libhdf5 itself.
const H5Z_class2_t* find_plugin(H5Z_filter_t id);

/// As the decoders of codecs.h.
std::size_t run_plugin(const H5Z_class2_t& plugin, ConstBytes in, Bytes out,
                       std::span<const unsigned> parameters);

}  // namespace brickcache
