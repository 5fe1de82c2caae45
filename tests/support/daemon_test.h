// The base of tests that run against a real daemon.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/brickcache.h"
#include "tests/support/expectations.h"
#include "tests/support/test_volume.h"
#include "tools/harness/private_daemon.h"

namespace brickcache::test {

struct Finished {
  int status = 0;
  std::string output;
  std::string errors;
};

/// Runs a program of the build to its end.
Finished run_program(const std::string& name, std::vector<std::string> arguments);

/// The Python of the environment that `./run test` makes, which has the libraries that the tests use.
std::string test_python();

testing::AssertionResult holds(const Lease& lease, const TestVolume& volume);

/// Leases and checks each brick of the volume.
void expect_all_bricks(const Volume& volume, const TestVolume& expected, const BatchOptions& options = {});

std::vector<BrickResult> all_results(Batch batch);

/// A figure of the stats, by its JSON pointer.
std::uint64_t figure_in(const std::string& json, const std::string& pointer);

class DaemonTest : public testing::Test {
 protected:
  /// Small budgets and bricks of 32, unless `options` say otherwise. It replaces a running daemon.
  void start(std::vector<std::string> options = {});

  Client connect() const { return Client(daemon_->socket()); }
  std::uint64_t figure(const std::string& pointer) const {
    return figure_in(observer_->stats_json(), pointer);
  }
  bool reaches(const std::string& pointer, std::uint64_t value) const {
    return eventually([&] { return figure(pointer) == value; });
  }

  /// Writes the volume to a new file, and returns its path.
  std::string file_of(const TestVolume& volume, std::optional<VoxelCoord> chunk = VoxelCoord::all(32));

  /// The daemon's reader processes.
  std::vector<pid_t> readers() const;

  /// A failed test shows the daemon's log.
  void TearDown() override;

  BackendKind backend_ = BackendKind::host;
  TemporaryFolder folder_;
  std::unique_ptr<PrivateDaemon> daemon_;

 private:
  std::unique_ptr<Client> observer_;
  int files_ = 0;
};

class BackendDaemonTest : public DaemonTest, public testing::WithParamInterface<BackendKind> {
 protected:
  void SetUp() override {
    backend_ = GetParam();
    SKIP_WITHOUT(backend_);
  }
};

}  // namespace brickcache::test
