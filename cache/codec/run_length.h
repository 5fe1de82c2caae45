// DICOM's RLE.
#pragma once

#include "cache/codec/buffer.h"

namespace brickcache {

/// A frame has a segment of PackBits for each byte of each sample, highest first. `out` gets the samples side
/// by side. Throws `unreadable` on damage.
void decode_dicom_rle(ConstBytes in, std::size_t samples, std::size_t width, Bytes out);

}  // namespace brickcache
