// numcodecs' delta filter: the first value, and then each one's difference from the one before.
#pragma once

#include "cache/codec/buffer.h"
#include "cache/model/stored_type.h"

namespace brickcache {

/// True for integers whose differences are no wider than they are, and for floats kept in their own type.
bool can_undo_delta(StoredType differences, StoredType values);

/// Returns the bytes written, in the byte order of `values`.
std::size_t undo_delta(ConstBytes in, StoredType differences, Bytes out, StoredType values);

}  // namespace brickcache
