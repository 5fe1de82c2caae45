#include "proto/framing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "proto/byte_size.h"
#include "proto/error.h"
#include "proto/request.h"

namespace brickcache {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 4> kMagic{'B', 'R', 'K', 'C'};
constexpr std::size_t kAlignment = 8;
constexpr std::size_t kReceiveBytes = 32 * kKiB;

struct Header {
  std::array<char, 4> magic;
  std::uint32_t payload_bytes;
};

std::string too_long(std::size_t bytes) {
  return "a message of " + size_text(bytes) + " is past the limit of " + size_text(kMaxMessageBytes);
}

}  // namespace

Frame make_frame(Payload payload) {
  if (payload.size() > kMaxMessageBytes) throw Error(ErrorCode::over_limit, too_long(payload.size()));
  const Header header{kMagic, static_cast<std::uint32_t>(round_up(payload.size(), kAlignment))};
  Frame frame(sizeof header + header.payload_bytes);
  std::memcpy(frame.data(), &header, sizeof header);
  std::ranges::copy(payload, frame.begin() + sizeof header);
  return frame;
}

std::span<std::byte> FrameReader::space() {
  if (begin_ > 0) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
  }
  if (end_ == 0 && buffer_.size() > 8 * kReceiveBytes) buffer_ = std::vector<std::byte>();
  if (buffer_.size() < end_ + kReceiveBytes) buffer_.resize(2 * end_ + kReceiveBytes);
  return std::span(buffer_).subspan(end_);
}

std::optional<Payload> FrameReader::next() {
  Header header{};
  if (end_ - begin_ < sizeof header) return std::nullopt;
  std::memcpy(&header, buffer_.data() + begin_, sizeof header);
  if (header.magic != kMagic || header.payload_bytes % kAlignment != 0) {
    throw Error(ErrorCode::protocol, "the peer sent bytes that are not a brickcache frame");
  }
  if (header.payload_bytes > kMaxMessageBytes) {
    throw Error(ErrorCode::protocol, too_long(header.payload_bytes));
  }
  if (end_ - begin_ < sizeof header + header.payload_bytes) return std::nullopt;
  const Payload payload(buffer_.data() + begin_ + sizeof header, header.payload_bytes);
  begin_ += sizeof header + header.payload_bytes;
  return payload;
}

}  // namespace brickcache
