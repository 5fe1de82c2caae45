// Serves the status page, /metrics, /stats and /healthz, read-only, on a thread of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/monitor/stats.h"

namespace boost::asio {
class io_context;
}

namespace brickcache {

struct HttpAddress {
  std::string host;
  std::uint16_t port = 0;
};

/// Reads "ADDRESS:PORT", "[::1]:PORT" or, for loopback, ":PORT" or "PORT". Throws `bad_request`.
HttpAddress parse_http_address(const std::string& text);

struct HttpOptions {
  std::optional<HttpAddress> address;
  std::vector<std::string> hosts;  ///< The names that `Host` may have, besides localhost.
  bool paths = false;
};

class HttpEndpoint {
 public:
  /// `snapshot` is called on the thread that runs `daemon`, for one request at a time.
  HttpEndpoint(const HttpAddress& address, HttpOptions options, boost::asio::io_context& daemon,
               std::function<Snapshot(bool with_volumes)> snapshot);
  HttpEndpoint(const HttpEndpoint&) = delete;
  HttpEndpoint& operator=(const HttpEndpoint&) = delete;
  ~HttpEndpoint();

  /// It tells the port if 0 was asked for.
  const std::string& url() const { return url_; }

 private:
  class Server;

  std::unique_ptr<Server> server_;
  std::string url_;
};

}  // namespace brickcache
