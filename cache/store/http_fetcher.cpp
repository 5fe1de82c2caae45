#include "cache/store/http_fetcher.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <netinet/in.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <span>
#include <thread>

#include "cache/store/http_answer.h"
#include "util/text.h"

namespace brickcache {
namespace {

using Part = ObjectRequest::Part;

constexpr std::size_t kMaxInFlight = 16;
constexpr int kMaxTries = 3;
constexpr int kMaxRounds = 10;  // With those that the server asks for, and the steps to an object's end.

// All tries together stay below the default --read-timeout.
constexpr long kStallSeconds = 10;
constexpr std::chrono::seconds kLastTryAfter{40};
constexpr std::chrono::milliseconds kFirstPause{200};

std::string escaped_key(const std::string& key) {
  std::string text;
  for (const std::string& part : words_of(key, "/")) {
    const Handle<char*> escaped(curl_easy_escape(nullptr, part.data(), static_cast<int>(part.size())),
                                curl_free);
    text += fmt::format("/{}", escaped.get());
  }
  return text;
}

bool is_own_machine(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const std::uint32_t number = ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr);
    return number == INADDR_ANY || number >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr& number = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  return address.sa_family != AF_INET6 || IN6_IS_ADDR_LOOPBACK(&number) || IN6_IS_ADDR_UNSPECIFIED(&number) ||
         IN6_IS_ADDR_V4MAPPED(&number);
}

}  // namespace

struct HttpFetcher::Transfer {
  const ObjectRequest* request = nullptr;
  Object* object = nullptr;
  Part part =
      Part::whole;  ///< What is asked for now. A tail may take a stamp, for the size, and then a range.
  std::optional<std::uint64_t> object_bytes{};
  int failures = 0;
  std::optional<std::chrono::milliseconds> again_after{};
  std::string region{};
  std::string refusal{};  ///< The start of the page that explains one.
  bool too_long = false;
  bool led_to_own_machine = false;
  Handle<curl_slist*> headers{};
  Handle<CURL*> easy{};

  HttpAnswer answer() const { return HttpAnswer(easy.get()); }
  std::uint64_t offset() const { return object_bytes ? *object_bytes - request->bytes : request->offset; }

  template <class Value>
  void set(CURLoption option, Value value) const {
    if (curl_easy_setopt(easy.get(), option, value) != CURLE_OK)
      throw Error(ErrorCode::system, "libcurl refused an option");
  }

  void fail(const std::string& why, ErrorCode code = ErrorCode::unreadable) const {
    object->error = std::make_shared<Error>(code, why);
  }

  void count_failure() {
    if (++failures < kMaxTries) again_after = failures * failures * kFirstPause;
  }

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t bytes, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    if (transfer.answer().status() >= 300) {
      if (transfer.refusal.size() < 4096) transfer.refusal.append(data, bytes);
      return bytes;
    }
    if (transfer.part == Part::stamp) {
      transfer.too_long = transfer.answer().status() != 206 || bytes > 1;
      return transfer.too_long ? 0 : bytes;
    }
    Buffer& body = transfer.object->bytes;
    transfer.too_long = body.size() + bytes > transfer.request->bytes;
    if (transfer.too_long) return 0;
    // A workspace has no room for a buffer to grow in. No exception may pass through libcurl.
    try {
      if (Workspace::in_use())
        body.reserve(std::min(transfer.answer().object_bytes().value_or(0), transfer.request->bytes));
      body.resize(body.size() + bytes);
    } catch (const Error& error) {
      transfer.fail(error.what(), error.code());
      return 0;
    }
    std::memcpy(&body[body.size() - bytes], data, bytes);
    return bytes;
  }

  static curl_socket_t open_unless_own_machine(void* self, curlsocktype /*purpose*/, curl_sockaddr* to) {
    if (!is_own_machine(to->addr)) return ::socket(to->family, to->socktype, to->protocol);
    static_cast<Transfer*>(self)->led_to_own_machine = true;
    return CURL_SOCKET_BAD;
  }
};

HttpFetcher::HttpFetcher(const std::string& url, Caller caller)
    : caller_(std::move(caller)), multi_(curl_multi_init(), curl_multi_cleanup) {
  if (multi_.get() == nullptr) throw std::bad_alloc();
  if (url.starts_with("s3://")) {
    s3_.emplace(caller_);
    path_ = escaped_key(url.substr(5));
    return;
  }
  path_ = url.substr(0, url.find_first_of("?#"));
  query_ = url.substr(path_.size());
  path_.erase(path_.find_last_not_of('/') + 1);
}

void HttpFetcher::set_route(Transfer& transfer) const {
  const std::string url = base() + escaped_key(transfer.request->key) + query_;
  transfer.set(CURLOPT_URL, url.c_str());
  // Set even when they are empty, or libcurl would take the daemon's.
  transfer.set(
      CURLOPT_PROXY,
      (url.starts_with("https:") ? caller_.variable({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"})
                                 : caller_.variable({"http_proxy", "all_proxy", "ALL_PROXY"}))
          .c_str());
  transfer.set(CURLOPT_NOPROXY, caller_.variable({"no_proxy", "NO_PROXY"}).c_str());
  if (const std::string bundle = caller_.variable({"AWS_CA_BUNDLE", "SSL_CERT_FILE"}); !bundle.empty())
    transfer.set(CURLOPT_CAINFO, bundle.c_str());
  if (caller_.other_network) {
    transfer.set(CURLOPT_OPENSOCKETDATA, &transfer);
    transfer.set(CURLOPT_OPENSOCKETFUNCTION, &Transfer::open_unless_own_machine);
  }
  if (!s3_) return;
  transfer.region = s3_->region();
  if (caller_.variable({"AWS_ACCESS_KEY_ID"}).empty()) return;
  // The hash of an empty body, which S3 wants named.
  curl_slist* headers = curl_slist_append(
      nullptr, "x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  if (const std::string token = caller_.variable({"AWS_SESSION_TOKEN"}); !token.empty())
    headers = curl_slist_append(headers, ("x-amz-security-token: " + std::string(trimmed(token))).c_str());
  transfer.headers = {headers, curl_slist_free_all};
  transfer.set(CURLOPT_HTTPHEADER, headers);
  transfer.set(CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", transfer.region).c_str());
  transfer.set(CURLOPT_USERNAME, caller_.variable({"AWS_ACCESS_KEY_ID"}).c_str());
  transfer.set(CURLOPT_PASSWORD, caller_.variable({"AWS_SECRET_ACCESS_KEY"}).c_str());
}

void HttpFetcher::start(Transfer& transfer) const {
  const ObjectRequest& request = *transfer.request;
  *transfer.object = {};
  transfer.too_long = false;
  transfer.refusal.clear();
  transfer.again_after.reset();
  if (transfer.part == Part::tail && !takes_suffixes_) transfer.part = Part::stamp;
  transfer.easy = {curl_easy_init(), [multi = multi_.get()](CURL* easy) {
                     curl_multi_remove_handle(multi, easy);
                     curl_easy_cleanup(easy);
                   }};
  set_route(transfer);
  transfer.set(CURLOPT_PROTOCOLS_STR, "http,https");
  transfer.set(CURLOPT_USERAGENT, "brickcache/" BRICKCACHE_VERSION);
  transfer.set(CURLOPT_CONNECTTIMEOUT, kStallSeconds);
  transfer.set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  transfer.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  transfer.set(CURLOPT_PRIVATE, &transfer);
  transfer.set(CURLOPT_WRITEDATA, &transfer);
  transfer.set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
  // Not HEAD, which many servers have no route for.
  if (transfer.part == Part::stamp) transfer.set(CURLOPT_RANGE, "0-0");
  if (transfer.part == Part::tail) transfer.set(CURLOPT_RANGE, fmt::format("-{}", request.bytes).c_str());
  if (transfer.part == Part::range) {
    transfer.set(CURLOPT_RANGE,
                 fmt::format("{}-{}", transfer.offset(), transfer.offset() + request.bytes - 1).c_str());
  }
  curl_multi_add_handle(multi_.get(), transfer.easy.get());
}

void HttpFetcher::note_refusal(Transfer& transfer) {
  const HttpAnswer answer = transfer.answer();
  const long status = answer.status();
  const bool denied = status == 401 || status == 403;
  const auto wait = answer.retry_after();
  transfer.fail(
      fmt::format("the server answered {}{}", status,
                  status / 100 == 3 ? ", a redirect, which is not followed: name the address that it leads to"
                  : wait.count() > 0 ? fmt::format(", and asks to be left alone for {} s", wait.count())
                  : s3_ && denied ? ". Check $AWS_ACCESS_KEY_ID and its secret, and that they may list the "
                                    "bucket: S3 says the same of a chunk that was never written"
                                  : ""),
      denied ? ErrorCode::denied : ErrorCode::unreadable);
  transfer.object->forbidden = status == 403;
  if (s3_ && (status == 301 || status == 307 || status == 400)) {
    std::string region = answer.header("x-amz-bucket-region");
    if (const std::size_t tag = transfer.refusal.find("<Region>"); region.empty() && tag != std::string::npos)
      region = transfer.refusal.substr(tag + 8, transfer.refusal.find('<', tag + 8) - tag - 8);
    if (s3_->move_to(region) || transfer.region != s3_->region()) transfer.again_after.emplace(0);
  }
  if ((status < 500 && status != 408 && status != 429) || status == 501) return;
  if (wait.count() > 0) {
    transfer.again_after = wait;
  } else {
    transfer.count_failure();
  }
}

/// Throws if a successful answer is not what was asked for.
void HttpFetcher::take_body(Transfer& transfer) {
  const HttpAnswer answer = transfer.answer();
  const ObjectRequest& request = *transfer.request;
  const auto require = [](bool holds, const char* otherwise) {
    if (!holds) throw Error(ErrorCode::unreadable, otherwise);
  };
  constexpr const char* kShort = "it is shorter than its index says, or the server sent other bytes";
  constexpr const char* kNoRanges = "the server does not take range requests, which a sharded array needs";
  if (request.part == Part::stamp) return;
  if (request.part == Part::whole) {
    require(!transfer.too_long, "it is longer than it can be");
    require(answer.status() == 200, "the server sent only part of it");
    return answer.decode(transfer.object->bytes, request.bytes);
  }
  require(!answer.is_encoded(), "a shard that has a Content-Encoding cannot be read in ranges");
  const auto object_bytes = answer.object_bytes();
  if (transfer.part == Part::stamp) {
    require(object_bytes.has_value(), kNoRanges);
    require(object_bytes >= request.bytes, kShort);
    transfer.object_bytes = object_bytes;
    transfer.part = Part::range;
    transfer.again_after.emplace(0);
    throw Error(ErrorCode::unreadable, kNoRanges);
  }
  require(answer.status() == 206, kNoRanges);
  const bool in_place =
      transfer.part == Part::tail
          ? !object_bytes || answer.is_range(*object_bytes - request.bytes, request.bytes)
          : answer.is_range(transfer.offset(), request.bytes) &&
                (!transfer.object_bytes || !object_bytes || transfer.object_bytes == object_bytes);
  require(in_place && !transfer.too_long && transfer.object->bytes.size() == request.bytes, kShort);
}

void HttpFetcher::finish(Transfer& transfer, int result) {
  if (transfer.object->error) return;
  if (result != CURLE_OK && transfer.led_to_own_machine) {
    return transfer.fail(
        "this process has another network than the daemon, so an address of its own machine is another one "
        "there: give it a daemon of its own with $BRICKCACHE_SOCKET",
        ErrorCode::bad_request);
  }
  if (result != CURLE_OK && !transfer.too_long) {
    transfer.fail(curl_easy_strerror(static_cast<CURLcode>(result)));
    return transfer.count_failure();
  }
  const HttpAnswer answer = transfer.answer();
  const long status = answer.status();
  if (first_date_ns_ == 0) first_date_ns_ = answer.date_ns().value_or(INT64_MAX);
  if (status == 404) return;
  // Azure, for one, ignores or refuses a range that counts from the end.
  if (transfer.part == Part::tail &&
      (status == 200 || status == 416 || status == 501 || (status == 400 && !s3_))) {
    takes_suffixes_ = false;
    transfer.again_after.emplace(0);
    return transfer.fail("the server does not take range requests, which a sharded array needs");
  }
  if (status < 200 || status >= 300) return note_refusal(transfer);
  try {
    take_body(transfer);
    answer.describe(*transfer.object);
  } catch (const Error& error) {
    transfer.fail(error.what(), error.code());
  }
}

/// Leaves those that should be tried again.
void HttpFetcher::run(std::vector<Transfer*>& transfers) {
  std::vector<Transfer*> again;
  std::vector<const Transfer*> failed;
  std::size_t next = 0;
  for (std::size_t running = 0; running > 0 || next < transfers.size();) {
    // A server that fails many gets a pause, and not all the rest.
    for (; failed.size() >= kMaxInFlight && next < transfers.size(); ++next) {
      Transfer& spared = *transfers[next];
      spared.object->error = failed[0]->object->error;
      spared.failures = failed[0]->failures;
      spared.again_after = failed[0]->again_after;
      if (spared.again_after) again.push_back(&spared);
    }
    for (; running < kMaxInFlight && next < transfers.size(); ++running) start(*transfers[next++]);
    int left = 0;
    if (curl_multi_perform(multi_.get(), &left) != CURLM_OK) throw Error(ErrorCode::system, "libcurl failed");
    const std::size_t before = running;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
      Transfer* transfer = nullptr;
      curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
      finish(*transfer, message->data.result);
      if (transfer->again_after) again.push_back(transfer);
      if (transfer->failures == kMaxTries || transfer->again_after > std::chrono::milliseconds(0))
        failed.push_back(transfer);
      transfer->easy = {};
      --running;
    }
    if (running == before && running > 0) curl_multi_poll(multi_.get(), nullptr, 0, 1000, nullptr);
  }
  transfers = std::move(again);
}

std::vector<Object> HttpFetcher::fetch(const std::vector<ObjectRequest>& requests) {
  const auto last_try = std::chrono::steady_clock::now() + kLastTryAfter;
  std::vector<Object> objects(requests.size());
  std::vector<Transfer> transfers(requests.size());
  std::vector<Transfer*> open(requests.size());
  for (std::size_t i = 0; i < requests.size(); ++i)
    open[i] = &(transfers[i] = {&requests[i], &objects[i], requests[i].part});
  for (int round = 1;; ++round) {
    run(open);
    std::chrono::milliseconds pause{0};
    for (const Transfer* transfer : open) pause = std::max(pause, transfer->again_after.value_or(pause));
    if (open.empty() || round == kMaxRounds ||
        (pause.count() > 0 && std::chrono::steady_clock::now() + pause > last_try))
      return objects;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace brickcache
