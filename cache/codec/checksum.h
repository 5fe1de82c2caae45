// Checksums that start or end a chunk.
#pragma once

#include "cache/codec/buffer.h"

namespace brickcache {

/// HDF5's variant, over big-endian 16-bit words.
std::uint32_t fletcher32(ConstBytes in);

enum class SumPlace : std::uint8_t { start, end };

/// These throw `unreadable` if it is wrong.
ConstBytes without_fletcher32(ConstBytes bytes);
ConstBytes without_crc32c(ConstBytes bytes, SumPlace place);
ConstBytes without_crc32(ConstBytes bytes, SumPlace place);
ConstBytes without_adler32(ConstBytes bytes, SumPlace place);

}  // namespace brickcache
