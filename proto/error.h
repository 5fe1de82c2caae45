#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace brickcache {

/// Why a request was not granted. The values travel on the wire.
enum class ErrorCode : std::uint8_t {
  bad_request = 1,    ///< The call makes no sense: an unknown handle, a level that does not exist.
  not_found = 2,      ///< No such file or array.
  ambiguous = 3,      ///< The file does not say which array, or which axis is which.
  unsupported = 4,    ///< A format, voxel type or filter that cannot be read.
  unreadable = 5,     ///< Damage, an I/O error, or a reader that crashed or hung.
  changed = 6,        ///< The file changed after the volume was opened. Open it again.
  over_limit = 7,     ///< It can never fit the quota, a budget or a protocol limit.
  timed_out = 8,      ///< The deadline passed.
  cancelled = 9,      ///< The client cancelled it.
  disconnected = 10,  ///< There is no daemon, or the connection to it is lost.
  protocol = 11,      ///< The peer broke the framing or speaks another version.
  denied = 12,        ///< The peer, the socket or the file belongs to someone else.
  device = 13,        ///< A CUDA call failed.
  system = 14,        ///< The operating system refused a resource.
  no_room = 15,       ///< Every slot is leased, and the batch asked not to wait for one.
};

inline constexpr std::size_t kErrorCodes = 16;  ///< With 0, which none has.

std::string_view name_of(ErrorCode code);

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

/// Throws "`action`: what errno says".
[[noreturn]] void throw_errno(const std::string& action, ErrorCode code = ErrorCode::system);

/// Throws std::logic_error, which ends the program: better no daemon than a wrong voxel.
[[noreturn]] void invariant_broken(const char* what);

inline void invariant(bool holds, const char* what) {
  if (!holds) invariant_broken(what);
}

}  // namespace brickcache
