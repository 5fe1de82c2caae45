#include "server/http_endpoint.h"

#include <fmt/format.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <charconv>

namespace brickcache {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::seconds kExchangeTimeout{10};
constexpr std::size_t kMaxExchanges = 64;

using Request = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

std::string without_brackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

/// A web page can point its own name at loopback, but cannot then send a Host that names loopback.
bool names_loopback(std::string host) {
  if (!host.ends_with(']')) host = host.substr(0, host.rfind(':'));
  error_code not_numeric;
  const auto address = asio::ip::make_address(without_brackets(host), not_numeric);
  return not_numeric ? host.empty() || boost::beast::iequals(host, "localhost") : address.is_loopback();
}

class Endpoint : public std::enable_shared_from_this<Endpoint> {
 public:
  Endpoint(asio::io_context& io, const tcp::endpoint& at, std::function<Snapshot()> snapshot)
      : acceptor_(io, at),
        pause_(io),
        loopback_(at.address().is_loopback()),
        snapshot_(std::move(snapshot)) {}

  tcp::endpoint address() const { return acceptor_.local_endpoint(); }

  void accept_next() {
    acceptor_.async_accept([this, self = shared_from_this()](error_code failure, tcp::socket socket) {
      if (failure) {
        pause_.expires_after(std::chrono::seconds(1));
        pause_.async_wait([self](error_code /*cancelled*/) { self->accept_next(); });
        return;
      }
      if (exchanges_ < kMaxExchanges) serve(std::move(socket));
      accept_next();
    });
  }

 private:
  /// One request and its response.
  struct Exchange {
    tcp::socket socket;
    asio::steady_timer deadline{socket.get_executor(), kExchangeTimeout};
    boost::beast::flat_buffer buffer{};
    Request request{};
    Response response{};
  };

  void serve(tcp::socket socket) {
    const auto exchange = std::make_shared<Exchange>(Exchange{std::move(socket)});
    ++exchanges_;
    // Every exchange ends here: at the deadline, or when it cancels the timer.
    exchange->deadline.async_wait([this, exchange](error_code ignored) {
      ignored = exchange->socket.close(ignored);
      --exchanges_;
    });
    http::async_read(
        exchange->socket, exchange->buffer, exchange->request,
        [this, exchange](error_code failure, std::size_t /*bytes*/) {
          exchange->response = failure ? text(http::status::bad_request, "not a request that can be served\n")
                                       : respond(exchange->request);
          http::async_write(exchange->socket, exchange->response,
                            [exchange](error_code, std::size_t) { exchange->deadline.cancel(); });
        });
  }

  static Response text(http::status status, std::string body,
                       const char* type = "text/plain; charset=utf-8") {
    Response response(status, 11, std::move(body));
    response.set(http::field::content_type, type);
    response.set(http::field::allow, "GET, HEAD");
    response.keep_alive(false);
    response.prepare_payload();
    return response;
  }

  Response respond(const Request& request) const {
    if (loopback_ && !names_loopback(std::string(request[http::field::host]))) {
      return text(http::status::forbidden, "the Host header does not name loopback\n");
    }
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      return text(http::status::method_not_allowed, "this endpoint is read-only\n");
    }
    const auto path = request.target().substr(0, request.target().find('?'));
    Response response =
        path == "/healthz" ? text(http::status::ok, "ok\n")
        : path == "/stats" ? text(http::status::ok, stats_json(snapshot_()) + "\n", "application/json")
        : path == "/metrics"
            ? text(http::status::ok, stats_metrics(snapshot_()), "text/plain; version=0.0.4; charset=utf-8")
            : text(http::status::not_found, "try /metrics, /stats or /healthz\n");
    if (request.method() == http::verb::head) response.body().clear();
    return response;
  }

  tcp::acceptor acceptor_;
  asio::steady_timer pause_;
  bool loopback_;
  std::function<Snapshot()> snapshot_;
  std::size_t exchanges_ = 0;
};

}  // namespace

HttpAddress parse_http_address(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  HttpAddress address{colon == std::string::npos ? "" : without_brackets(text.substr(0, colon))};
  if (address.host.empty() || address.host == "localhost") address.host = "127.0.0.1";
  const char* const last = text.data() + text.size();
  const auto [end, status] = std::from_chars(text.data() + (colon + 1), last, address.port);
  error_code not_numeric;
  asio::ip::make_address(address.host, not_numeric);
  if (status != std::errc{} || end != last || not_numeric) {
    throw Error(ErrorCode::bad_request, "'" + text + "' is not an address and port, such as 127.0.0.1:9464");
  }
  return address;
}

std::string serve_http(asio::io_context& io, const HttpAddress& address, std::function<Snapshot()> snapshot) {
  const tcp::endpoint wanted(asio::ip::make_address(address.host), address.port);
  const std::string host = wanted.address().is_v6() ? "[" + address.host + "]" : address.host;
  try {
    const auto endpoint = std::make_shared<Endpoint>(io, wanted, std::move(snapshot));
    endpoint->accept_next();
    return fmt::format("{}:{}", host, endpoint->address().port());
  } catch (const boost::system::system_error& error) {
    throw Error(ErrorCode::system,
                fmt::format("cannot serve HTTP at {}:{}: {}", host, address.port, error.code().message()));
  }
}

}  // namespace brickcache
