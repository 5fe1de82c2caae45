// The unpacked bytes of a stream in a file. None is believed before the stream's checksum has been found
// right.
#pragma once

#include "cache/store/files.h"
#include "cache/store/unpacker.h"

namespace brickcache {

/// Unpacks it into the cache folder, unless it is there. If part of it is lost from there later, it is
/// unpacked again.
std::unique_ptr<ByteStream> open_unpacked(const std::string& path, const PackedStream& stream,
                                          Scratch& scratch);

/// Its first bytes, in memory: at least so many, if it has them.
std::unique_ptr<ByteStream> unpack_in_memory(const std::string& path, const PackedStream& stream,
                                             std::uint64_t bytes, Scratch& scratch);

/// The start of a file, unpacked if the file is one compressed stream, with no look at the checksum.
struct FileHead {
  FileHead(const std::string& path, std::size_t most_bytes);

  std::string bytes;
  std::optional<PackedStream> stream;
};

}  // namespace brickcache
