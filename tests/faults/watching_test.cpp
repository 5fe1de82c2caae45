// What the operator sees while something is wrong, and `brickcache evict`.
#include <nlohmann/json.hpp>

#include "tests/faults/fault_test.h"

namespace brickcache::test {
namespace {

using testing::HasSubstr;

class Watching : public FaultTest {
 protected:
  nlohmann::json stats() const { return nlohmann::json::parse(connect().stats_json(true)); }
  bool bottleneck_becomes(const std::string& stage) const {
    return eventually([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      return stats().at("bottleneck").at("stage") == stage;
    });
  }

  Finished evict(std::vector<std::string> words) const {
    words.insert(words.begin(), {"--socket", daemon_->socket(), "evict"});
    return run_program("brickcache", words);
  }

  TestVolume expected_{VoxelCoord::all(96)};
  std::string path_ = file_of(expected_);
};

TEST_F(Watching, TheBottleneckAndTheQueuesFollowWhatHoldsRequestsUp) {
  start_with_faults({"--quota", "1M"});
  const Volume volume = connect().open({path_});
  set_trap(Trap::hang, path_);
  {
    const Batch batch = volume.acquire_async(requests_for(volume.bricks()));
    EXPECT_TRUE(bottleneck_becomes("reading"));
    EXPECT_EQ(figure("/queues/reading"), 13U);
    faults().trap = Trap::none;
    EXPECT_TRUE(bottleneck_becomes("leases"));
    EXPECT_EQ(figure("/queues/reading"), 0U);
    EXPECT_EQ(figure("/queues/admission"), 1U);
    const nlohmann::json holder = stats().at("client_list").at(1);
    EXPECT_EQ(holder.at("pid"), ::getpid());
    EXPECT_GE(holder.at("quota_used_bytes"), 13 * 34 * 34 * 34 * 2);
    EXPECT_THAT(run_program("brickcache", {"stats", "--socket", daemon_->socket()}).output,
                HasSubstr("bottleneck  leases"));
  }
  EXPECT_TRUE(bottleneck_becomes("idle"));
  EXPECT_EQ(figure("/errors/cancelled"), 27U - 13);
}

TEST_F(Watching, EvictDropsOneFileButNoLeasedBrick) {
  start();
  const std::string other = path_ + "x";
  expected_.write(other);
  const Volume volume = connect().open({path_});
  expect_all_bricks(volume, expected_);
  expect_all_bricks(connect().open({other}), expected_);
  const Lease held = volume.acquire({{}});
  const std::uint64_t host_bytes = figure("/host/used_bytes");
  std::filesystem::create_symlink(path_, folder_ / "link");
  EXPECT_THAT(evict({folder_ / "link", "--gpu-only"}).output, HasSubstr("1 bricks stay"));
  EXPECT_EQ(figure("/gpu/bricks"), 28U);
  EXPECT_EQ(figure("/host/used_bytes"), host_bytes);
  EXPECT_EQ(evict({path_}).status, 0);
  EXPECT_EQ(figure("/host/used_bytes"), host_bytes / 2);
  EXPECT_TRUE(holds(held, expected_));

  std::filesystem::remove(other);
  EXPECT_EQ(evict({other}).status, 0) << "a deleted file may still be cached";
  EXPECT_EQ(figure("/gpu/bricks"), 1U);
  EXPECT_EQ(evict({other}).status, 1);
  EXPECT_EQ(evict({}).status, 2);
  for (const std::string& everything : {std::string("--all"), folder_ / ""}) {
    expect_all_bricks(volume, expected_);
    evict({everything});
    EXPECT_EQ(figure("/gpu/bricks") + figure("/host/used_bytes") + figure("/tiles/used_bytes"), 1U);
  }
}

}  // namespace
}  // namespace brickcache::test
