#include "tests/support/daemon_test.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

namespace brickcache::test {

Finished run_program(const std::string& name, std::vector<std::string> arguments) {
  const TemporaryFolder folder;
  arguments.insert(arguments.begin(), sibling_program(name));
  const int status = ChildProcess(std::move(arguments), folder / "out", folder / "err").wait();
  return {status, contents_of(folder / "out"), contents_of(folder / "err")};
}

std::string test_python() {
  return BRICKCACHE_TEST_PYTHON;
}

testing::AssertionResult holds(const Lease& lease, const TestVolume& volume) {
  Voxels got(lease.bytes(), std::byte{0xee});
  lease.copy_to_host(got);
  return same_bytes(got, volume.voxels(lease.extent())) << " in the brick at " << to_string(lease.extent());
}

void expect_all_bricks(const Volume& volume, const TestVolume& expected, const BatchOptions& options) {
  std::int64_t checked = 0;
  for (Batch batch = volume.acquire_async(requests_for(volume.bricks()), options); !batch.done();) {
    for (const BrickResult& result : batch.wait()) {
      ASSERT_FALSE(result.error) << result.error->what();
      ASSERT_TRUE(holds(result.lease, expected));
      ++checked;
    }
  }
  EXPECT_EQ(checked, volume.bricks().count());
}

std::vector<BrickResult> all_results(Batch batch) {
  std::vector<BrickResult> results;
  while (!batch.done()) std::ranges::move(batch.wait(), std::back_inserter(results));
  std::ranges::sort(results, {}, &BrickResult::index);
  return results;
}

std::uint64_t figure_in(const std::string& json, const std::string& pointer) {
  return nlohmann::json::parse(json).at(nlohmann::json::json_pointer(pointer));
}

void DaemonTest::start(std::vector<std::string> options) {
  for (const auto& [name, value] : {std::pair{"--device", name_of(backend_)},
                                    {"--gpu-memory", "16M"},
                                    {"--host-memory", "256M"},
                                    {"--brick", "32"}}) {
    if (std::ranges::count(options, name) == 0) options.insert(options.end(), {name, value});
  }
  daemon_.reset();
  daemon_ = std::make_unique<PrivateDaemon>(options, folder_ / "socket");
  observer_ = std::make_unique<Client>(daemon_->socket());
}

std::string DaemonTest::file_of(const TestVolume& volume, std::optional<VoxelCoord> chunk) {
  std::string path = folder_ / ("volume-" + std::to_string(++files_) + ".h5");
  if (chunk) chunk = (VoxelBox{{}, *chunk} & volume.box()).hi;
  volume.write(path, chunk);
  return path;
}

std::vector<pid_t> DaemonTest::readers() const {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    // "pid (name) state parent"
    const std::string stat = contents_of(entry.path() / "stat");
    std::istringstream rest(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (rest >> state >> parent && parent == daemon_->process().pid()) children.push_back(std::stoi(stat));
  }
  return children;
}

void DaemonTest::TearDown() {
  if (daemon_ && HasFailure()) std::cerr << "The daemon's log:\n" << daemon_->log();
}

}  // namespace brickcache::test
