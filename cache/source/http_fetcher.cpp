#include "cache/source/http_fetcher.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "cache/source/header_text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxInFlight = 16;
constexpr int kMaxTries = 3;

// All tries together stay below the default --read-timeout.
constexpr long kStallSeconds = 10;
constexpr std::chrono::milliseconds kFirstPause{200};
constexpr std::int64_t kSecondNs = 1'000'000'000;

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::string escaped_key(const std::string& key) {
  std::string text;
  for (const std::string& part : words_of(key, "/")) {
    const Handle<char*> escaped(curl_easy_escape(nullptr, part.data(), static_cast<int>(part.size())),
                                curl_free);
    text += fmt::format("/{}", escaped.get());
  }
  return text;
}

}  // namespace

struct HttpFetcher::Transfer {
  const ObjectRequest* request = nullptr;
  Object* object = nullptr;
  Handle<curl_slist*> headers{};
  Handle<CURL*> easy{};
  bool too_long = false;

  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(easy.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(easy.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t bytes, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    // The page that explains a refusal.
    if (transfer.status() >= 300) return bytes;
    std::vector<std::byte>& body = transfer.object->bytes;
    transfer.too_long = body.size() + bytes > transfer.request->bytes;
    if (transfer.too_long) return 0;
    std::ranges::copy(std::as_bytes(std::span(data, bytes)), std::back_inserter(body));
    return bytes;
  }

  /// Why a successful answer is not what was asked for, or "".
  std::string fault() const {
    if (request->part == ObjectRequest::Part::whole)
      return too_long          ? "it is longer than it can be"
             : status() == 200 ? ""
                               : "the server sent only part of it";
    if (status() != 206) return "the server does not take range requests, which a sharded array needs";
    const bool in_place = request->part == ObjectRequest::Part::tail ||
                          header("Content-Range").starts_with(fmt::format("bytes {}-", request->offset));
    return too_long || !in_place || object->bytes.size() != request->bytes
               ? "it is shorter than its index says, or the server sent other bytes"
               : "";
  }
};

HttpFetcher::HttpFetcher(const std::string& url) : multi_(curl_multi_init(), curl_multi_cleanup) {
  if (multi_.get() == nullptr) throw std::bad_alloc();
  if (url.starts_with("s3://")) {
    const std::string region = variable("AWS_REGION", variable("AWS_DEFAULT_REGION", "us-east-1"));
    base_ = variable("AWS_ENDPOINT_URL", fmt::format("https://s3.{}.amazonaws.com", region));
    base_.erase(base_.find_last_not_of('/') + 1);
    base_ += escaped_key(url.substr(5));
    if (!variable("AWS_ACCESS_KEY_ID").empty()) signing_ = fmt::format("aws:amz:{}:s3", region);
    return;
  }
  base_ = url.substr(0, url.find_first_of("?#"));
  query_ = url.substr(base_.size());
  base_.erase(base_.find_last_not_of('/') + 1);
}

void HttpFetcher::start(Transfer& transfer, bool bodies) const {
  const ObjectRequest& request = *transfer.request;
  *transfer.object = {};
  transfer.too_long = false;
  transfer.easy = {curl_easy_init(), [multi = multi_.get()](CURL* easy) {
                     curl_multi_remove_handle(multi, easy);
                     curl_easy_cleanup(easy);
                   }};
  const auto set = [&](CURLoption option, auto value) {
    if (curl_easy_setopt(transfer.easy.get(), option, value) != CURLE_OK)
      throw Error(ErrorCode::system, "libcurl refused an option");
  };
  set(CURLOPT_URL, (base_ + escaped_key(request.key) + query_).c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "brickcache/" BRICKCACHE_VERSION);
  set(CURLOPT_CONNECTTIMEOUT, kStallSeconds);
  set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_NOBODY, bodies ? 0L : 1L);
  set(CURLOPT_PRIVATE, &transfer);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
  if (const std::string bundle = variable("SSL_CERT_FILE"); !bundle.empty())
    set(CURLOPT_CAINFO, bundle.c_str());
  if (request.part == ObjectRequest::Part::tail)
    set(CURLOPT_RANGE, fmt::format("-{}", request.bytes).c_str());
  if (request.part == ObjectRequest::Part::range)
    set(CURLOPT_RANGE, fmt::format("{}-{}", request.offset, request.offset + request.bytes - 1).c_str());
  if (!signing_.empty()) {
    // The hash of an empty body, which S3 wants named.
    curl_slist* headers = curl_slist_append(
        nullptr, "x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    if (const std::string token = variable("AWS_SESSION_TOKEN"); !token.empty())
      headers = curl_slist_append(headers, ("x-amz-security-token: " + token).c_str());
    transfer.headers = {headers, curl_slist_free_all};
    set(CURLOPT_HTTPHEADER, headers);
    set(CURLOPT_AWS_SIGV4, signing_.c_str());
    set(CURLOPT_USERNAME, variable("AWS_ACCESS_KEY_ID").c_str());
    set(CURLOPT_PASSWORD, variable("AWS_SECRET_ACCESS_KEY").c_str());
  }
  curl_multi_add_handle(multi_.get(), transfer.easy.get());
}

/// False if another try may do better.
bool HttpFetcher::finish(Transfer& transfer, int result) {
  Object& object = *transfer.object;
  const long status = transfer.status();
  const auto fail = [&](const std::string& why) {
    object.error = std::make_shared<Error>(
        status == 401 || status == 403 ? ErrorCode::denied : ErrorCode::unreadable, why);
  };
  if (result != CURLE_OK && !transfer.too_long) {
    fail(curl_easy_strerror(static_cast<CURLcode>(result)));
    return false;
  }
  const auto time_of = [&](const char* name) {
    return std::clamp<std::int64_t>(curl_getdate(transfer.header(name).c_str(), nullptr), 0, UINT32_MAX) *
           kSecondNs;
  };
  // A cache on the way repeats an old date, and says how old it is.
  const std::int64_t age =
      std::clamp<std::int64_t>(std::strtoll(transfer.header("Age").c_str(), nullptr, 10), 0, INT32_MAX) *
      kSecondNs;
  if (first_date_ns_ == 0) first_date_ns_ = time_of("Date") > 0 ? time_of("Date") + age : INT64_MAX;
  if (status == 404) return true;
  if (status < 200 || status >= 300) {
    fail(fmt::format(
        "the server answered {}{}", status,
        status / 100 == 3 ? ", a redirect, which is not followed: name the address that it leads to" : ""));
    return status < 500 && status != 408 && status != 429;
  }
  if (const std::string fault = transfer.fault(); !fault.empty()) fail(fault);
  // A time to come was set by hand, or by another clock.
  object.changed_ns = time_of("Last-Modified") > time_of("Date") ? 0 : time_of("Last-Modified");
  // A time in whole seconds tells nothing of an object that was written in the last one.
  const bool settled = object.changed_ns > 0 && object.changed_ns + kSecondNs < time_of("Date");
  object.stamp = !transfer.header("ETag").empty() ? stamp_of_text(transfer.header("ETag"))
                 : settled                        ? stamp_of_text(transfer.header("Last-Modified"))
                                                  : kNoStamp;
  return true;
}

/// Leaves those that should be tried again.
void HttpFetcher::run(std::vector<Transfer*>& transfers, bool bodies) {
  std::vector<Transfer*> again;
  std::size_t next = 0;
  for (std::size_t running = 0; running > 0 || next < transfers.size();) {
    // A server that fails many gets a pause, and not all the rest.
    for (; again.size() >= kMaxInFlight && next < transfers.size(); ++next) {
      transfers[next]->object->error = again[0]->object->error;
      again.push_back(transfers[next]);
    }
    for (; running < kMaxInFlight && next < transfers.size(); ++running) start(*transfers[next++], bodies);
    int left = 0;
    if (curl_multi_perform(multi_.get(), &left) != CURLM_OK) throw Error(ErrorCode::system, "libcurl failed");
    const std::size_t before = running;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
      Transfer* transfer = nullptr;
      curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
      if (!finish(*transfer, message->data.result)) again.push_back(transfer);
      transfer->easy = {};
      --running;
    }
    if (running == before && running > 0) curl_multi_poll(multi_.get(), nullptr, 0, 1000, nullptr);
  }
  transfers = std::move(again);
}

std::vector<Object> HttpFetcher::fetch(const std::vector<ObjectRequest>& requests, bool bodies) {
  std::vector<Object> objects(requests.size());
  std::vector<Transfer> transfers(requests.size());
  std::vector<Transfer*> open(requests.size());
  for (std::size_t i = 0; i < requests.size(); ++i) open[i] = &(transfers[i] = {&requests[i], &objects[i]});
  for (int tries = 0; tries < kMaxTries && !open.empty(); ++tries) {
    std::this_thread::sleep_for(tries * tries * kFirstPause);
    run(open, bodies);
  }
  return objects;
}

}  // namespace brickcache
