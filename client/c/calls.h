// What the functions of the C interface share.
#pragma once

#include <functional>
#include <vector>

#include "client/brickcache.h"
#include "client/c/brickcache.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct brickcache_volume {
  brickcache::Volume volume;
  bool on_gpu;
};

namespace brickcache::c {

/// Turns what `call` throws into a status and this thread's message.
brickcache_status attempt(const std::function<void()>& call) noexcept;

/// Throws `bad_request` for null.
template <class T>
T& given(T* pointer) {
  if (pointer == nullptr) throw Error(ErrorCode::bad_request, "a handle or a pointer is null");
  return *pointer;
}

std::uint16_t checked_level(const Volume& volume, int level);
std::vector<BrickRequest> requests_at(const std::int64_t* at, std::size_t count, std::uint16_t level);

}  // namespace brickcache::c
