// What a server's answer says of an object.
#pragma once

#include <chrono>
#include <optional>

#include "cache/store/object_store.h"

namespace brickcache {

class HttpAnswer {
 public:
  /// Of a libcurl transfer, which must outlive it.
  explicit HttpAnswer(void* transfer) : transfer_(transfer) {}

  long status() const;
  std::string header(const char* name) const;
  std::chrono::seconds retry_after() const;

  /// The server's clock, if it tells.
  std::optional<std::int64_t> date_ns() const;

  /// Of the whole object as it is sent, whichever part was asked for.
  std::optional<std::uint64_t> object_bytes() const;

  /// True if it is this part of the object.
  bool is_range(std::uint64_t first, std::uint64_t bytes) const;

  /// Sets the stamp, the validator and the time of the change.
  void describe(Object& object) const;

  /// Undoes the `Content-Encoding` of a whole object. Throws if it is damaged, too long or unknown.
  void decode(Buffer& body, std::uint64_t most_bytes) const;
  bool is_encoded() const { return !codings().empty(); }

 private:
  std::int64_t time_ns(const char* name) const;
  std::vector<std::string> codings() const;

  void* transfer_;
};

}  // namespace brickcache
