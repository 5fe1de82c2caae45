#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "tests/support/daemon_test.h"
#include "util/os/unix_socket.h"

namespace brickcache::test {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Http : public DaemonTest {
 protected:
  void SetUp() override {
    start({"--http", "0", "--http-host", "gpu7, Gpu7.example"});
    expect_all_bricks(connect().open({file_of(expected_)}), expected_);
  }

  Descriptor send(std::string_view request) const {
    const std::string log = daemon_->log();
    const std::string_view prefix = "http://127.0.0.1:";
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port =
        htons(static_cast<std::uint16_t>(std::stoi(log.substr(log.find(prefix) + prefix.size()))));
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    EXPECT_EQ(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_TRUE(send_all(socket.get(), std::as_bytes(std::span(request))));
    return socket;
  }

  std::string fetch(const std::string& method_and_path, const std::string& host = "localhost:9464") const {
    const Descriptor socket = send(method_and_path + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n");
    std::string response;
    std::array<char, 4096> part{};
    for (ssize_t got = 0; (got = ::read(socket.get(), part.data(), part.size())) > 0;) {
      response.append(part.data(), static_cast<std::size_t>(got));
    }
    return response;
  }

  TestVolume expected_{VoxelCoord::all(64)};
};

TEST_F(Http, MetricsFollowPrometheusTextFormat) {
  EXPECT_THAT(fetch("GET /metrics"),
              AllOf(StartsWith("HTTP/1.1 200"), HasSubstr("version=0.0.4"),
                    HasSubstr("# TYPE brickcache_misses_total counter\n"),
                    HasSubstr("brickcache_misses_total{tier=\"gpu\"} 8\n"),
                    HasSubstr("# TYPE brickcache_leases gauge\n"),
                    HasSubstr("brickcache_budget_bytes{tier=\"gpu\"} 16777216\n"), Not(HasSubstr(".h5"))));
}

TEST_F(Http, StatsAreTheSocketsJson) {
  const std::string response = fetch("GET /stats?x=1", "127.0.0.1");
  const std::string body = response.substr(response.find('{'));
  for (const std::string tier : {"/gpu/", "/host/"}) {
    for (const char* key : {"hits", "misses", "evictions", "used_bytes", "budget_bytes"}) {
      EXPECT_EQ(figure_in(body, tier + key), figure(tier + key)) << tier << key;
    }
  }
  EXPECT_EQ(figure_in(body, "/gpu/misses"), 8U);
}

TEST_F(Http, EverythingElseIsRefused) {
  EXPECT_THAT(fetch("GET /healthz"), EndsWith("\r\n\r\nok\n"));
  EXPECT_THAT(fetch("HEAD /healthz", "[::1]:80"), AllOf(StartsWith("HTTP/1.1 200"), EndsWith("\r\n\r\n")));
  EXPECT_THAT(fetch("GET /etc/passwd"), StartsWith("HTTP/1.1 404"));
  EXPECT_THAT(fetch("POST /stats"), StartsWith("HTTP/1.1 405"));
  for (const char* host : {"rebound.example", "localhost.rebound.example:80", "127.0.0.1.rebound.example"})
    EXPECT_THAT(fetch("GET /stats", host), StartsWith("HTTP/1.1 403"));
  EXPECT_THAT(fetch("GET /stats", "gpu7.example:9464"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(fetch("nonsense"), StartsWith("HTTP/1.1 400"));
}

TEST_F(Http, StalledClientsDelayNobody) {
  std::vector<Descriptor> stalled(100);
  for (Descriptor& each : stalled) each = send("GET /met");
  EXPECT_THAT(fetch("GET /healthz"), StartsWith("HTTP/1.1 200"));
  expect_all_bricks(connect().open({file_of(expected_)}), expected_);
}

}  // namespace
}  // namespace brickcache::test
