#include "cache/store/http_answer.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "cache/codec/decompress.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::int64_t kSecondNs = 1'000'000'000;

}  // namespace

long HttpAnswer::status() const {
  long code = 0;
  curl_easy_getinfo(transfer_, CURLINFO_RESPONSE_CODE, &code);
  return code;
}

std::string HttpAnswer::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(transfer_, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

std::chrono::seconds HttpAnswer::retry_after() const {
  curl_off_t seconds = 0;
  curl_easy_getinfo(transfer_, CURLINFO_RETRY_AFTER, &seconds);
  return std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, INT32_MAX));
}

std::int64_t HttpAnswer::time_ns(const char* name) const {
  return std::clamp<std::int64_t>(curl_getdate(header(name).c_str(), nullptr), 0, UINT32_MAX) * kSecondNs;
}

std::optional<std::int64_t> HttpAnswer::date_ns() const {
  if (time_ns("Date") == 0) return std::nullopt;
  // A cache on the way repeats an old date, and says how old it is.
  return time_ns("Date") +
         std::clamp<std::int64_t>(std::strtoll(header("Age").c_str(), nullptr, 10), 0, INT32_MAX) * kSecondNs;
}

std::optional<std::uint64_t> HttpAnswer::object_bytes() const {
  const std::string range = header("Content-Range");
  const std::string text = status() == 206 ? range.substr(range.find('/') + 1) : header("Content-Length");
  std::uint64_t bytes = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), bytes);
  return failure == std::errc() && *end == '\0' ? std::optional(bytes) : std::nullopt;
}

bool HttpAnswer::is_range(std::uint64_t first, std::uint64_t bytes) const {
  return header("Content-Range").starts_with(fmt::format("bytes {}-{}/", first, first + bytes - 1));
}

void HttpAnswer::describe(Object& object) const {
  const std::string tag = header("ETag");
  const std::string modified = header("Last-Modified");
  object.validator = tag.empty() && modified.empty() ? kNoStamp : stamp_of_text(tag + modified);
  // A time to come was set by hand, or by another clock.
  object.changed_ns = time_ns("Last-Modified") > time_ns("Date") ? 0 : time_ns("Last-Modified");
  // A time in whole seconds tells nothing of an object that was written in the last one.
  const bool settled = object.changed_ns > 0 && object.changed_ns + kSecondNs < time_ns("Date");
  const auto bytes = object_bytes();
  object.dated_now = object.changed_ns > 0 && !settled;
  object.stamp = !tag.empty()       ? stamp_of_text(tag)
                 : settled && bytes ? stamp_of_text(fmt::format("{} {}", modified, *bytes))
                                    : kNoStamp;
}

/// Some stores repeat what an upload said, as "aws-chunked" or "utf-8", which is no coding of the answer.
std::vector<std::string> HttpAnswer::codings() const {
  std::vector<std::string> names = words_of(lower_case(header("Content-Encoding")), ", ");
  std::erase_if(names, [](const std::string& name) {
    return std::ranges::count(words_of("gzip x-gzip deflate zstd br compress x-compress"), name) == 0;
  });
  return names;
}

void HttpAnswer::decode(Buffer& body, std::uint64_t most_bytes) const {
  for (std::vector<std::string> names = codings(); !names.empty(); names.pop_back()) {
    const std::string& name = names.back();
    const auto decoder = name.ends_with("gzip") ? inflate_gzip
                         : name == "deflate"    ? inflate_zlib
                         : name == "zstd"       ? decode_zstd
                                                : nullptr;
    if (decoder == nullptr)
      throw Error(ErrorCode::unsupported, fmt::format("its Content-Encoding, {}, is not supported", name));
    Buffer decoded(most_bytes);
    body = Buffer(ConstBytes(decoded).first(decoder(body, decoded)));
  }
}

}  // namespace brickcache
