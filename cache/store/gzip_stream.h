// The bytes of a gzip stream in a file. None is believed before the stream's checksum has been found right.
#pragma once

#include "cache/store/byte_streams.h"
#include "cache/store/files.h"

namespace brickcache {

/// Unpacks the stream that starts at `offset` into the cache folder, unless it is there. If part of it is
/// lost from there later, it is unpacked again.
std::unique_ptr<ByteStream> open_gzip(const std::string& path, std::uint64_t offset, Scratch& scratch);

/// The first bytes of the stream, up to so many, in memory.
std::unique_ptr<ByteStream> inflate_in_memory(const std::string& path, std::uint64_t offset,
                                              std::uint64_t bytes, Scratch& scratch);

/// Up to so many of the first bytes, with no look at the checksum.
std::string read_gzip_head(const std::string& path, std::size_t bytes);

}  // namespace brickcache
