// Starting and stopping the daemon.
#include <csignal>
#include <fstream>
#include <thread>

#include "proto/byte_size.h"
#include "server/process/machine.h"
#include "tests/support/daemon_test.h"
#include "util/os/unix_socket.h"

namespace brickcache::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Lifecycle : public DaemonTest {
 protected:
  Finished run_daemon(std::vector<std::string> options) const {
    options.insert(options.end(), {"--socket", folder_ / "socket", "--config", "/dev/null"});
    return run_program("brickcached", options);
  }
};

TEST_F(Lifecycle, ItStartsWithNoArgumentsInAPrivateFolder) {
  const auto with_runtime_folder = [&](const std::vector<std::string>& program) {
    std::vector<std::string> command{"/usr/bin/env", "-u", "BRICKCACHE_SOCKET",
                                     "XDG_RUNTIME_DIR=" + folder_ / "", "XDG_CONFIG_HOME=" + folder_ / ""};
    command.insert(command.end(), program.begin(), program.end());
    return command;
  };
  const ChildProcess daemon(with_runtime_folder({sibling_program("brickcached")}), folder_ / "log",
                            folder_ / "log");
  ASSERT_TRUE(eventually([&] { return contents_of(folder_ / "log").find("ready") != std::string::npos; }));
  const bool has_gpu = why_unavailable(BackendKind::cuda).empty();
  EXPECT_THAT(contents_of(folder_ / "log"),
              HasSubstr(has_gpu ? "using the cuda back end: " : "using the host back end: "));
  EXPECT_EQ(fs::status(folder_ / "brickcache").permissions(), fs::perms::owner_all);
  ChildProcess stats(with_runtime_folder({sibling_program("brickcache"), "stats", "--json"}), folder_ / "out",
                     folder_ / "out");
  ASSERT_EQ(stats.wait(), 0);
  EXPECT_LE(figure_in(contents_of(folder_ / "out"), "/host/budget_bytes"), host_memory().limit_bytes / 4);
}

TEST_F(Lifecycle, SigtermStopsItCleanlyInTheMiddleOfWork) {
  start();
  const Volume volume = connect().open({file_of({VoxelCoord::all(256)})});
  const Batch batch = volume.preload(requests_for(volume.bricks()), Target::gpu);
  const std::vector<pid_t> children = readers();
  daemon_->process().signal(SIGTERM);
  EXPECT_EQ(daemon_->process().wait(), 0);
  EXPECT_FALSE(fs::exists(daemon_->socket()));
  ASSERT_FALSE(children.empty());
  for (const pid_t child : children) EXPECT_NE(::kill(child, 0), 0);
}

TEST_F(Lifecycle, AnIdleDaemonIsNeverWoken) {
  start();
  const TestVolume volume{VoxelCoord::all(64)};
  expect_all_bricks(connect().open({file_of(volume)}), volume);
  const auto wakings = [&] {
    std::string counts;
    for (const auto& thread :
         fs::directory_iterator("/proc/" + std::to_string(daemon_->process().pid()) + "/task")) {
      const std::string status = contents_of(thread.path() / "status");
      counts += status.substr(status.find("voluntary_ctxt_switches"));
    }
    return counts;
  };
  EXPECT_TRUE(eventually([&] {
    const std::string before = wakings();
    std::this_thread::sleep_for(std::chrono::seconds(1));
    return wakings() == before;
  }));
}

TEST_F(Lifecycle, AStaleSocketIsRecovered) {
  start();
  daemon_->process().signal(SIGKILL);
  daemon_->process().wait();
  ASSERT_TRUE(fs::exists(daemon_->socket()));
  EXPECT_TRUE(fails_with([&] { connect(); }, ErrorCode::disconnected, {"Start one with: brickcached"}));
  start();
  EXPECT_EQ(figure("/clients"), 1U);
}

TEST_F(Lifecycle, ALiveDaemonIsNotDisplaced) {
  start();
  const Finished second = run_daemon({});
  EXPECT_EQ(second.status, 1);
  EXPECT_THAT(second.errors, HasSubstr("already running"));
  EXPECT_NO_THROW(connect());
}

TEST_F(Lifecycle, AnotherProgramsSocketOrFileIsLeftAlone) {
  {
    const Descriptor other = listen_at(folder_ / "socket");
    EXPECT_THAT(run_daemon({}).errors, HasSubstr("already listening"));
    EXPECT_TRUE(connect_to(folder_ / "socket"));
  }
  fs::remove(folder_ / "socket");
  std::ofstream(folder_ / "socket") << "notes";
  EXPECT_THAT(run_daemon({}).errors, HasSubstr("not a socket"));
  EXPECT_EQ(contents_of(folder_ / "socket"), "notes");
}

TEST_F(Lifecycle, WrongCallsExitWithTwoAndNameTheOption) {
  for (const auto& [option, value] : {std::pair{"--brick", "8"},
                                      {"--brick", "257"},
                                      {"--ghost", "3"},
                                      {"--device", "gpu"},
                                      {"--device", "cuda:x"},
                                      {"--gpu-memory", "lots"},
                                      {"--http", "nowhere:80"},
                                      {"--http", "127.0.0.1:70000"}}) {
    const Finished run = run_daemon({option, value});
    EXPECT_EQ(run.status, 2) << value;
    EXPECT_THAT(run.errors, HasSubstr(option));
  }
}

TEST_F(Lifecycle, WhatTheMachineCannotGiveIsAnError) {
  for (const auto& [options, cause] : std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{"--device", "cuda:99"}, why_unavailable(BackendKind::cuda).empty() ? "no GPU 99" : "error"},
           {{"--device", "host", "--host-memory", "900T"}, "may use"},
           {{"--device", "host", "--gpu-memory", "1M"}, "--gpu-memory 2M or more"}}) {
    const Finished run = run_daemon(options);
    EXPECT_EQ(run.status, options[1] == "host" ? 2 : 1) << "systemd tries again only after a 1";
    EXPECT_THAT(run.errors, HasSubstr(cause));
    EXPECT_FALSE(fs::exists(folder_ / "socket"));
  }
}

TEST(Machine, TheTightestCgroupAboveTheProcessBindsItsMemory) {
  const TemporaryFolder root;
  const auto put = [&](const std::string& path, const std::string& text) {
    fs::create_directories(fs::path(root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  put("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable: 8388608 kB\n");
  EXPECT_EQ(host_memory(root / "").available_bytes, 8 * kGiB);

  put("proc/self/cgroup", "0::/jobs/mine\n");
  put("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  put("sys/fs/cgroup/jobs/memory.max", "4294967296\n");
  put("sys/fs/cgroup/jobs/memory.stat", "anon 1073741824\nfile 3000000000\nshmem 1073741824\n");
  EXPECT_EQ(host_memory(root / "").limit_bytes, 4 * kGiB);
  EXPECT_EQ(host_memory(root / "").available_bytes, 2 * kGiB);
  put("sys/fs/cgroup/jobs/memory.high", "3221225472\n");
  EXPECT_EQ(host_memory(root / "").limit_bytes, 3 * kGiB);
  EXPECT_EQ(host_memory(root / "").available_bytes, kGiB);

  put("proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/hidden\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n");
  EXPECT_EQ(host_memory(root / "").available_bytes, kGiB);
}

}  // namespace
}  // namespace brickcache::test
