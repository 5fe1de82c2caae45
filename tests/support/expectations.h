#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <ostream>
#include <span>
#include <string_view>

#include "proto/error.h"
#include "proto/geometry.h"
#include "proto/request.h"

namespace brickcache {

// NOLINTBEGIN(readability-identifier-naming): GoogleTest looks for this name.
template <class Unit>
void PrintTo(const Coord<Unit>& coord, std::ostream* out) {
  *out << to_string(coord);
}
template <class Unit>
void PrintTo(const Box<Unit>& box, std::ostream* out) {
  *out << to_string(box);
}
inline void PrintTo(ErrorCode code, std::ostream* out) {
  *out << name_of(code);
}
inline void PrintTo(BackendKind kind, std::ostream* out) {
  *out << name_of(kind);
}
// NOLINTEND(readability-identifier-naming)

namespace test {

using Words = std::initializer_list<std::string_view>;

/// The error has this code, and each of the words in its message.
testing::AssertionResult is_error(const Error* error, ErrorCode code, Words words = {});
testing::AssertionResult fails_with(const std::function<void()>& call, ErrorCode code, Words words = {});

/// Reports the first difference, not megabytes of bytes.
testing::AssertionResult same_bytes(std::span<const std::byte> got, std::span<const std::byte> expected);

/// Waits up to 30 s for something that another process does.
bool eventually(const std::function<bool()>& condition);

/// A sanitizer has an allocator of its own, which can be neither capped nor made to fail.
#ifdef BRICKCACHE_SANITIZED
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

/// Why this back end cannot be tested here, or "".
std::string why_unavailable(BackendKind backend);

}  // namespace test
}  // namespace brickcache

#define SKIP_WITHOUT(backend) \
  if (const std::string why = ::brickcache::test::why_unavailable(backend); !why.empty()) GTEST_SKIP() << why

#define INSTANTIATE_FOR_BACKENDS(suite)                                                      \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values(BackendKind::host, BackendKind::cuda), \
                           testing::PrintToStringParamName())
