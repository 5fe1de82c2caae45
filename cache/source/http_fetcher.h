// Objects below one URL, through libcurl: many in flight, with timeouts and a few retries.
//
// Redirects are not followed, since the user did not name where they lead. No message has any part of the URL
// in it, since that may hold credentials.
#pragma once

#include "cache/source/zarr_store.h"
#include "proto/handle.h"

namespace brickcache {

class HttpFetcher {
 public:
  /// For s3://, the endpoint, the region and any credentials come from the AWS_ variables of the daemon.
  explicit HttpFetcher(const std::string& url);

  /// Without `bodies`, only the stamps.
  std::vector<Object> fetch(const std::vector<ObjectRequest>& requests, bool bodies = true);

  /// The server's clock at its first answer.
  std::int64_t first_date_ns() const { return first_date_ns_; }

 private:
  struct Transfer;

  void start(Transfer& transfer, bool bodies) const;
  bool finish(Transfer& transfer, int result);
  void run(std::vector<Transfer*>& transfers, bool bodies);

  std::string base_;
  std::string query_;
  std::string signing_;  // Empty for unsigned requests.
  Handle<void*> multi_;
  std::int64_t first_date_ns_ = 0;
};

}  // namespace brickcache
