// One pass over bytes that cannot be read from the middle: a compressed stream, or numbers written as text.
#pragma once

#include <optional>

#include "cache/model/stored_type.h"
#include "cache/store/byte_streams.h"

namespace brickcache {

enum class Packing : std::uint8_t { gzip, zlib, deflate, bzip2, text };

const char* name_of(Packing packing);

/// By the signature that a file starts with.
std::optional<Packing> packing_of(std::string_view head);

struct PackedStream {
  Packing packing = Packing::gzip;
  std::uint64_t offset = 0;  ///< Where it starts in its file.
  VoxelType numbers{};       ///< What text is turned into, in native byte order.
};

/// For a file that is one stream, if it is.
std::optional<PackedStream> as_stream(std::optional<Packing> packing);

class Unpacker {
 public:
  static std::unique_ptr<Unpacker> start(const std::string& path, const PackedStream& stream);

  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  virtual ~Unpacker() = default;

  /// Short only at the end, once any checksum has been found right. Text is given in whole numbers.
  virtual std::size_t read(Bytes out) = 0;

  std::uint64_t file_bytes_left() const { return file_->size() - std::min(offset_, file_->size()); }

 protected:
  Unpacker(const std::string& path, std::uint64_t offset) : file_(open_bytes(path)), offset_(offset) {}

  /// The bytes of the file that come next. Empty at its end.
  Bytes input();
  void consume(std::size_t bytes) { used_ += bytes; }

 private:
  std::unique_ptr<ByteStream> file_;
  std::uint64_t offset_;
  std::vector<std::byte> input_;
  std::size_t used_ = 0;
};

}  // namespace brickcache
