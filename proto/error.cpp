#include "proto/error.h"

#include <array>
#include <cerrno>
#include <system_error>

namespace brickcache {

std::string_view name_of(ErrorCode code) {
  static constexpr std::array kNames{"unknown",     "bad_request", "not_found",    "ambiguous",
                                     "unsupported", "unreadable",  "changed",      "over_limit",
                                     "timed_out",   "cancelled",   "disconnected", "protocol",
                                     "denied",      "device",      "system",       "no_room"};
  static_assert(kNames.size() == kErrorCodes);
  const auto index = static_cast<std::size_t>(code);
  return kNames[index < kNames.size() ? index : 0];
}

void throw_errno(const std::string& action, ErrorCode code) {
  const int cause = errno;
  throw Error(code, action + ": " + std::generic_category().message(cause));
}

void invariant_broken(const char* what) {
  throw std::logic_error(std::string("broken invariant: ") + what);
}

}  // namespace brickcache
