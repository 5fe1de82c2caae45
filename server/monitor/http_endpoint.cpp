#include "server/monitor/http_endpoint.h"

#include <fmt/format.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <charconv>
#include <future>
#include <list>
#include <thread>

#include "server/monitor/status_page.h"

namespace brickcache {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::seconds kExchangeTimeout{10};
constexpr std::chrono::seconds kSnapshotTimeout{5};
constexpr std::size_t kMaxExchanges = 64;

// The page can load nothing but its figures, and cannot turn a string into markup even by mistake.
constexpr const char* kContentPolicy =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; img-src "
    "data:; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'";

using HttpRequest = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

std::string without_brackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

Response response_of(http::status status, std::string body, const char* type = "text/plain; charset=utf-8") {
  Response response(status, 11, std::move(body));
  response.set(http::field::content_type, type);
  response.set(http::field::allow, "GET, HEAD");
  response.set(http::field::cache_control, "no-store");
  response.set("Content-Security-Policy", kContentPolicy);
  response.set("X-Content-Type-Options", "nosniff");
  response.keep_alive(false);
  response.prepare_payload();
  return response;
}

}  // namespace

class HttpEndpoint::Server {
 public:
  Server(const tcp::endpoint& at, HttpOptions options, asio::io_context& daemon,
         std::function<Snapshot(bool)> snapshot)
      : options_(std::move(options)),
        daemon_(daemon),
        snapshot_(std::move(snapshot)),
        acceptor_(io_, at),
        port_(acceptor_.local_endpoint().port()) {
    options_.hosts.emplace_back("localhost");
    accept_next();
    thread_ = std::jthread([this] { io_.run(); });
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { io_.stop(); }

  std::uint16_t port() const { return port_; }

 private:
  /// One request and its response.
  struct Exchange {
    tcp::socket socket;
    asio::steady_timer deadline{socket.get_executor(), kExchangeTimeout};
    boost::beast::flat_buffer buffer{};
    HttpRequest request{};
    Response response{};
  };

  void accept_next() {
    acceptor_.async_accept([this](error_code failure, tcp::socket socket) {
      if (failure) {
        pause_.expires_after(std::chrono::seconds(1));
        pause_.async_wait([this](error_code /*cancelled*/) { accept_next(); });
        return;
      }
      serve(std::move(socket));
      accept_next();
    });
  }

  void serve(tcp::socket socket) {
    const auto exchange = std::make_shared<Exchange>(Exchange{std::move(socket)});
    // The oldest makes way, or slow clients could keep Prometheus out.
    if (exchanges_.size() >= kMaxExchanges) {
      exchanges_.front()->deadline.cancel();
      exchanges_.pop_front();
    }
    exchanges_.push_back(exchange.get());
    // Every exchange ends here: at the deadline, or when the timer is cancelled.
    exchange->deadline.async_wait([this, exchange](error_code ignored) {
      ignored = exchange->socket.close(ignored);
      exchanges_.remove(exchange.get());
    });
    http::async_read(
        exchange->socket, exchange->buffer, exchange->request,
        [this, exchange](error_code failure, std::size_t /*bytes*/) {
          exchange->response =
              failure ? response_of(http::status::bad_request, "not a request that can be served\n")
                      : respond(exchange->request);
          if (exchange->request.method() == http::verb::head) exchange->response.body().clear();
          http::async_write(exchange->socket, exchange->response,
                            [exchange](error_code, std::size_t) { exchange->deadline.cancel(); });
        });
  }

  /// A web page can point its own name at this machine, but its requests then have that name as their Host.
  bool is_our_name(std::string host) const {
    if (!host.ends_with(']')) host = host.substr(0, host.rfind(':'));
    error_code not_numeric;
    asio::ip::make_address(without_brackets(host), not_numeric);
    return !not_numeric || host.empty() || std::ranges::any_of(options_.hosts, [&](const std::string& ours) {
      return boost::beast::iequals(host, ours);
    });
  }

  /// Nothing if the daemon's thread does not get round to it.
  std::optional<Snapshot> fetch_snapshot(bool with_volumes) {
    const auto promise = std::make_shared<std::promise<Snapshot>>();
    std::future<Snapshot> future = promise->get_future();
    asio::post(daemon_,
               [promise, with_volumes, snapshot = snapshot_] { promise->set_value(snapshot(with_volumes)); });
    const auto deadline = std::chrono::steady_clock::now() + kSnapshotTimeout;
    while (future.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (io_.stopped() || std::chrono::steady_clock::now() > deadline) return std::nullopt;
    }
    return future.get();
  }

  Response respond(const HttpRequest& request) {
    using enum http::status;
    if (!is_our_name(std::string(request[http::field::host])))
      return response_of(forbidden,
                         "the Host header has a name that is not the daemon's: allow it with --http-host\n");
    if (request.method() != http::verb::get && request.method() != http::verb::head)
      return response_of(method_not_allowed, "this endpoint is read-only\n");
    const auto path = request.target().substr(0, request.target().find('?'));
    if (path == "/") return response_of(ok, status_page(), "text/html; charset=utf-8");
    if (path != "/healthz" && path != "/stats" && path != "/metrics")
      return response_of(not_found, "try /, /metrics, /stats or /healthz\n");
    const std::optional<Snapshot> now = fetch_snapshot(path == "/stats");
    if (!now) return response_of(service_unavailable, "the daemon does not answer\n");
    const Names names{options_.paths};
    if (path == "/stats") return response_of(ok, stats_json(*now, names) + "\n", "application/json");
    if (path == "/metrics")
      return response_of(ok, stats_metrics(*now, names), "text/plain; version=0.0.4; charset=utf-8");
    return response_of(ok, "ok\n");
  }

  HttpOptions options_;
  asio::io_context& daemon_;
  std::function<Snapshot(bool)> snapshot_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_;
  std::uint16_t port_;
  asio::steady_timer pause_{io_};
  std::list<Exchange*> exchanges_;
  std::jthread thread_;
};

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

HttpEndpoint::HttpEndpoint(const HttpAddress& address, HttpOptions options, asio::io_context& daemon,
                           std::function<Snapshot(bool)> snapshot) {
  const tcp::endpoint wanted(asio::ip::make_address(address.host), address.port);
  const std::string host = wanted.address().is_v6() ? "[" + address.host + "]" : address.host;
  try {
    server_ = std::make_unique<Server>(wanted, std::move(options), daemon, std::move(snapshot));
  } catch (const boost::system::system_error& error) {
    throw Error(ErrorCode::system, fmt::format("cannot serve HTTP at {}:{}: {}. Choose another --http", host,
                                               address.port, error.code().message()));
  }
  url_ = fmt::format("http://{}:{}/", host, server_->port());
}

HttpEndpoint::~HttpEndpoint() = default;

}  // namespace brickcache
