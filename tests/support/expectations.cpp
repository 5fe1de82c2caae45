#include "tests/support/expectations.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#ifdef BRICKCACHE_WITH_CUDA
#include "util/cuda/driver.h"
#endif

namespace brickcache::test {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

AssertionResult is_error(const Error* error, ErrorCode code, Words words) {
  if (error == nullptr) return AssertionFailure() << "there was no error";
  const std::string_view message = error->what();
  const auto said = [&](std::string_view word) { return message.find(word) != std::string_view::npos; };
  if (error->code() == code && std::ranges::all_of(words, said)) return AssertionSuccess();
  return AssertionFailure() << "the error was " << name_of(error->code()) << ": " << message;
}

AssertionResult fails_with(const std::function<void()>& call, ErrorCode code, Words words) {
  try {
    call();
  } catch (const Error& error) {
    return is_error(&error, code, words);
  }
  return is_error(nullptr, code);
}

AssertionResult same_bytes(std::span<const std::byte> got, std::span<const std::byte> expected) {
  if (got.size() != expected.size())
    return AssertionFailure() << got.size() << " bytes, not " << expected.size();
  if (got.empty() || std::memcmp(got.data(), expected.data(), got.size()) == 0) return AssertionSuccess();
  return AssertionFailure() << "byte " << std::ranges::mismatch(got, expected).in1 - got.begin()
                            << " differs";
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

// Asks the driver, not the back end: a back end that fails on a machine with a GPU must fail its tests.
std::string why_unavailable(BackendKind backend) {
  if (backend == BackendKind::host) return "";
#ifdef BRICKCACHE_WITH_CUDA
  try {
    const CudaDriver driver;
    return "";
  } catch (const Error& error) {
    return error.what();
  }
#else
  return "built without the CUDA toolkit";
#endif
}

}  // namespace brickcache::test
