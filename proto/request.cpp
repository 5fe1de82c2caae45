#include "proto/request.h"

#include <fmt/format.h>

namespace brickcache {

std::string DeviceInfo::uuid_text() const {
  const auto hex = [&](int from, int to) {
    return fmt::format("{:02x}", fmt::join(uuid.begin() + from, uuid.begin() + to, ""));
  };
  return fmt::format("GPU-{}-{}-{}-{}-{}", hex(0, 4), hex(4, 6), hex(6, 8), hex(8, 10), hex(10, 16));
}

}  // namespace brickcache
