// Checksums that end a chunk.
#pragma once

#include "cache/codec/buffer.h"

namespace brickcache {

/// HDF5's variant, over big-endian 16-bit words.
std::uint32_t fletcher32(ConstBytes in);

/// These throw `unreadable` if it is wrong.
ConstBytes without_fletcher32(ConstBytes bytes);
ConstBytes without_crc32c(ConstBytes bytes);

}  // namespace brickcache
