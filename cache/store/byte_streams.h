// Bytes that can be read at any offset: a file's, or those that are unpacked from it.
#pragma once

#include <memory>
#include <string>

#include "cache/codec/buffer.h"

namespace brickcache {

class ByteStream {
 public:
  ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;
  virtual ~ByteStream() = default;

  virtual std::uint64_t size() const = 0;

  /// Throws `unreadable` unless it fills `out`.
  virtual void read(std::uint64_t offset, Bytes out) = 0;
};

/// Throws `not_found` if there is no such file, and `unreadable` for any other failure.
std::unique_ptr<ByteStream> open_bytes(const std::string& path);

std::unique_ptr<ByteStream> bytes_in_memory(Buffer bytes);

/// A text file, whole. Throws `over_limit` if it is longer than that.
std::string read_text_file(const std::string& path, std::size_t most_bytes);

/// Up to so many of the first bytes.
std::string read_head(const std::string& path, std::size_t bytes);

}  // namespace brickcache
