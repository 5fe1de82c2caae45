#pragma once

#include <atomic>
#include <thread>

#include "tests/support/daemon_test.h"

namespace brickcache::test {

/// A client with a healthy file of its own, for as long as a test does harm elsewhere. It checks each brick
/// when it is granted and before it is released, and keeps evicting them so that every stage has to work for
/// it.
class Bystander {
 public:
  explicit Bystander(const std::string& socket);
  Bystander(const Bystander&) = delete;
  Bystander& operator=(const Bystander&) = delete;

  /// Fails the test unless it has been served without an error, to the end.
  ~Bystander();

  /// True once it has been through a cold read that began after this call.
  bool is_served() const;

 private:
  void run(const std::stop_token& stop);

  TemporaryFolder folder_;
  TestVolume expected_{{40, 40, 70}, VoxelType::uint16, 77};
  Client client_;
  std::atomic<std::uint64_t> rounds_ = 0;
  std::atomic<bool> failed_ = false;
  std::jthread thread_;
};

}  // namespace brickcache::test
