#include "tests/support/bystander.h"

namespace brickcache::test {

Bystander::Bystander(const std::string& socket) : client_(socket) {
  expected_.write(folder_ / "bystander.h5", VoxelCoord::all(20));
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  EXPECT_TRUE(is_served());
}

Bystander::~Bystander() {
  EXPECT_TRUE(is_served()) << "another client is served all the while";
}

bool Bystander::is_served() const {
  const std::uint64_t before = rounds_;
  return eventually([&] { return failed_ || rounds_ > before + 1; }) && !failed_;
}

void Bystander::run(const std::stop_token& stop) try {
  const Volume volume = client_.open({folder_ / "bystander.h5"});
  const std::vector<BrickRequest> bricks = requests_for(volume.bricks());
  for (Lease held; !stop.stop_requested(); ++rounds_) {
    client_.evict(folder_ / "bystander.h5");
    Lease next = volume.acquire(bricks[rounds_ % bricks.size()], {.timeout = std::chrono::seconds(20)});
    EXPECT_TRUE(holds(next, expected_));
    if (held) {
      EXPECT_TRUE(holds(held, expected_));
    }
    held = std::move(next);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
} catch (const Error& error) {
  failed_ = true;
  ADD_FAILURE() << "the bystander got: " << error.what();
}

}  // namespace brickcache::test
