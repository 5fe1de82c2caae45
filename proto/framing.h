// A frame is the four bytes "BRKC", a 32-bit little-endian length, and that many bytes of payload. The
// length is a multiple of 8, so payloads stay aligned and are read in place.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace brickcache {

using Frame = std::vector<std::byte>;
using Payload = std::span<const std::byte>;

/// Throws `over_limit` past `kMaxMessageBytes`.
Frame make_frame(Payload payload);

/// Cuts a byte stream into payloads.
class FrameReader {
 public:
  /// Where to receive into. Invalidates the payloads given out so far.
  std::span<std::byte> space();
  void commit(std::size_t received_bytes) { end_ += received_bytes; }

  std::size_t capacity() const { return buffer_.capacity(); }

  /// The next whole payload, if it has arrived. Throws `protocol` if the stream is not frames.
  std::optional<Payload> next();

 private:
  std::vector<std::byte> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace brickcache
