// Serves /metrics, /stats and /healthz, read-only, on the daemon's thread without ever blocking it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "server/stats.h"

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

/// Serves until `io` stops, and returns the address, which tells the port if 0 was asked for.
std::string serve_http(boost::asio::io_context& io, const HttpAddress& address,
                       std::function<Snapshot()> snapshot);

}  // namespace brickcache
