// Objects below one URL, through libcurl: many in flight, with timeouts and a few retries.
//
// Redirects are not followed, since the user did not name where they lead. No message has any part of the URL
// in it, since that may hold credentials.
#pragma once

#include "cache/store/object_store.h"
#include "cache/store/s3_endpoint.h"
#include "util/handle.h"

namespace brickcache {

class HttpFetcher {
 public:
  /// The endpoint, the credentials and any proxy are the caller's. The daemon's own variables play no part.
  HttpFetcher(const std::string& url, Caller caller);

  std::vector<Object> fetch(const std::vector<ObjectRequest>& requests);

  /// Where the requests go, without the query.
  std::string base() const { return (s3_ ? s3_->url() : "") + path_; }

  /// The server's clock at its first answer.
  std::int64_t first_date_ns() const { return first_date_ns_; }

 private:
  struct Transfer;

  void start(Transfer& transfer) const;
  void set_route(Transfer& transfer) const;
  void finish(Transfer& transfer, int result);
  void note_refusal(Transfer& transfer);
  void take_body(Transfer& transfer);
  void run(std::vector<Transfer*>& transfers);

  Caller caller_;
  std::optional<S3Endpoint> s3_;
  std::string path_;  // All that comes after the endpoint, or the whole URL.
  std::string query_;
  Handle<void*> multi_;
  std::int64_t first_date_ns_ = 0;
  bool takes_suffixes_ = true;
};

}  // namespace brickcache
