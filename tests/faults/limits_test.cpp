// Each limit of docs/operations.md, against a daemon whose heap, and whose readers' heaps, are capped.
#include <fmt/format.h>
#include <sys/resource.h>

#include <list>

#include "proto/byte_size.h"
#include "tests/faults/fault_test.h"
#include "tests/support/raw_client.h"

namespace brickcache::test {
namespace {

class Limits : public FaultTest {
 protected:
  void SetUp() override {
    start_with_faults();
    cap_heap(400 * kMiB);
    bystander_ = std::make_unique<Bystander>(daemon_->socket());
  }

  void TearDown() override {
    if (bystander_) {
      bystander_.reset();
      EXPECT_EQ(figure("/readers/lost") + figure("/errors/system"), 0U)
          << "no refusal came from the cap itself";
    }
    FaultTest::TearDown();
  }

  void cap_heap(std::uint64_t more_bytes) const {
    const pid_t pid = daemon_->process().pid();
    const std::string status = contents_of(fmt::format("/proc/{}/status", pid));
    const rlimit cap{std::stoull(status.substr(status.find("VmData:") + 7)) * kKiB + more_bytes,
                     RLIM_INFINITY};
    ASSERT_TRUE(kSanitized || ::prlimit(pid, RLIMIT_DATA, &cap, nullptr) == 0);
  }

  /// It is never answered, while the file hangs.
  wire::AcquireT waiting_batch(RawClient& client, std::size_t bricks) {
    wire::AcquireT acquire = client.prepare(path_);
    acquire.wants.assign(bricks, acquire.wants[0]);
    return acquire;
  }

  static testing::AssertionResult is_refused(RawClient& client, Words words) {
    return fails_with([&] { client.receive<wire::DoneT>(); }, ErrorCode::over_limit, words);
  }

  /// With nothing after its start but 64 GiB of zeros, which take no room.
  std::string huge_file(const std::string& name, const std::string& start) const {
    std::ofstream(folder_ / name) << start;
    std::filesystem::resize_file(folder_ / name, 64 * kGiB);
    return folder_ / name;
  }

  std::string path_ = file_of({VoxelCoord::all(40)});
  std::unique_ptr<Bystander> bystander_;
};

TEST_F(Limits, AMessageIsRefusedByItsHeader) {
  RawClient client(daemon_->socket());
  client.send(std::as_bytes(std::span(std::string_view("BRKC\xf8\xff\xff\xff"))));
  EXPECT_TRUE(fails_with([&] { client.receive<wire::DoneT>(); }, ErrorCode::protocol, {"limit of 4.0 MiB"}));
}

TEST_F(Limits, OfABatchAndOfOneClientsQueue) {
  RawClient client(daemon_->socket());
  wire::AcquireT acquire = waiting_batch(client, kMaxBatchBricks + 1);
  set_trap(Trap::hang, path_);
  client.send(encode(10, acquire));
  EXPECT_TRUE(is_refused(client, {"limit of 65536"}));
  acquire.wants.pop_back();
  for (std::uint64_t id = 11; id < 16; ++id) client.send(encode(id, acquire));
  EXPECT_TRUE(is_refused(client, {"262144 bricks"}));
}

TEST_F(Limits, OfOneClientsBatches) {
  RawClient client(daemon_->socket());
  const wire::AcquireT acquire = waiting_batch(client, 1);
  set_trap(Trap::hang, path_);
  for (std::uint64_t id = 10; id <= 10 + kMaxOpenBatches; ++id) client.send(encode(id, acquire));
  EXPECT_TRUE(is_refused(client, {"4096 batches"}));
}

TEST_F(Limits, OfAllClientsQueuesWhichStillLetsSmallOnesIn) {
  std::list<RawClient> clients;
  std::vector<wire::AcquireT> batches;
  batches.reserve(40);
  for (int i = 0; i < 40; ++i)
    batches.push_back(waiting_batch(clients.emplace_back(daemon_->socket()), kMaxBatchBricks - 1));
  set_trap(Trap::hang, path_);
  for (auto batch = batches.begin(); RawClient & client : clients) {
    client.send(encode(10, *batch));
    if (batch++ - batches.begin() < 5) {
      client.ask<wire::StatsT>(wire::GetStatsT());
    } else {
      ASSERT_TRUE(is_refused(client, {"all clients together", "327680"}));
    }
  }
  EXPECT_TRUE(bystander_->is_served());
}

TEST_F(Limits, OfAllClientsUnreadReplies) {
  std::list<RawClient> clients;
  for (int i = 0; i < 14; ++i) {
    RawClient& client = clients.emplace_back(daemon_->socket());
    wire::AcquireT acquire = client.prepare(path_);
    acquire.wants.assign(kMaxBatchBricks, {NodeId::of_brick({9, 9, 9}).bits(), 0, 0});
    for (std::uint64_t id = 100; id < 112; ++id) client.send(encode(id, acquire));
  }
  EXPECT_TRUE(
      eventually([&] { return daemon_->log().find("past the limit of 256.0 MiB") != std::string::npos; }));
}

TEST_F(Limits, OfAllClientsUnfinishedMessagesWhoseMemoryComesBack) {
  const Frame whole = make_frame(Frame(kMaxMessageBytes));
  std::list<RawClient> clients;
  for (int i = 0; i < 160; ++i)
    clients.emplace_back(daemon_->socket()).send(std::span(whole).first(whole.size() - 8));
  EXPECT_TRUE(eventually([&] { return figure("/errors/over_limit") >= 160 - 64; }));
  const std::string status = contents_of(fmt::format("/proc/{}/status", daemon_->process().pid()));
  EXPECT_TRUE(kSanitized || std::stoull(status.substr(status.find("RssAnon:") + 8)) * kKiB < 350 * kMiB)
      << status;
}

TEST_F(Limits, OfAReadersHeapAndItIsTheFirstToBeKilledForMemory) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer's allocator cannot be capped";
  bystander_.reset();
  start();
  connect().open({path_});
  rlimit cap{};
  ASSERT_EQ(::prlimit(readers().at(0), RLIMIT_DATA, nullptr, &cap), 0);
  EXPECT_LT(cap.rlim_cur, 5 * kGiB / 4);
  EXPECT_EQ(contents_of(fmt::format("/proc/{}/oom_score_adj", readers().at(0))), "800\n");
}

TEST_F(Limits, OfClients) {
  std::list<RawClient> clients;
  while (clients.size() + 2 < kMaxClients) clients.emplace_back(daemon_->socket()).greet();
  EXPECT_TRUE(fails_with([&] { connect(); }, ErrorCode::over_limit, {"512 clients"}));
  clients.pop_back();
  ASSERT_TRUE(reaches("/clients", kMaxClients - 1));
  EXPECT_NO_THROW(connect());
}

TEST_F(Limits, OfOpensThatWait) {
  const Volume opened_before = connect().open({path_});
  std::list<RawClient> clients;
  set_trap(Trap::hang, path_);
  for (const std::size_t opens : {kMaxOpenVolumes + 1, kMaxOpenVolumes, std::size_t{2}}) {
    clients.emplace_back(daemon_->socket()).greet();
    for (std::uint64_t id = 10; id < 10 + opens; ++id)
      clients.back().send(encode(id, to_wire(VolumeSpec{path_, "volume"})));
    if (opens == kMaxOpenVolumes) clients.back().ask<wire::StatsT>(wire::GetStatsT());
  }
  EXPECT_TRUE(is_refused(clients.front(), {"4096 volumes"}));
  EXPECT_TRUE(is_refused(clients.back(), {"8192 opens"}));
  // Refused ones do not add up to the client's own limit. That many are slow under a sanitizer.
  for (std::size_t i = 0; i <= (kSanitized ? 1 : kMaxOpenVolumes); ++i)
    ASSERT_TRUE(fails_with([&] { opened_before.preview(); }, ErrorCode::over_limit, {"8192 opens"})) << i;
}

TEST_F(Limits, OfDifferentVolumes) {
  if (kSanitized) GTEST_SKIP() << "so many opens take minutes under a sanitizer";
  VolumeSpec spec{
      .path = huge_file("series", ""), .axes = "tzyx", .shape = {kGiB, 4, 4, 4}, .dtype = "uint8"};
  std::vector<Volume> volumes;
  const auto open_more = [&] {
    for (int i = 0; i < 5; ++i) {
      const Client client = connect();
      for (int j = 0; j < 4000; ++j, ++spec.time) volumes.push_back(client.open(spec));
    }
  };
  EXPECT_TRUE(fails_with(open_more, ErrorCode::over_limit, {"16384 different volumes"}));
  EXPECT_EQ(volumes.size(), 16383U);
  volumes.pop_back();
  EXPECT_TRUE(eventually([&] { return !fails_with([&] { connect().open(spec); }, ErrorCode::over_limit); }));
}

TEST_F(Limits, OfAChunk) {
  const Client client = connect();
  TestArray(create_file(folder_ / "wide.h5").get(), {2, 30000, 30000}, {.chunk = {1, 30000, 30000}});
  EXPECT_TRUE(
      fails_with([&] { client.open({folder_ / "wide.h5"}); }, ErrorCode::over_limit, {"limit of 1.0 GiB"}));
  // One that is small by its array's word, and huge where it is stored.
  std::filesystem::create_directory(folder_ / "z");
  std::ofstream(folder_ / "z/.zarray")
      << R"({"zarr_format": 2, "shape": [4, 4, 4], "chunks": [4, 4, 4], "dtype": "|u1", "order": "C", "fill_value": 0, "compressor": {"id": "zlib"}})";
  huge_file("z/0.0.0", "");
  EXPECT_TRUE(
      fails_with([&] { client.open({folder_ / "z"}).acquire({{}}); }, ErrorCode::unreadable, {"0.0.0"}));
}

TEST_F(Limits, OfHeaders) {
  using namespace std::string_literals;
  const Client client = connect();
  std::filesystem::create_directory(folder_ / "z");
  // A page of one pixel, with a description of 2 GiB.
  std::string tiff = "II*\0\x08\0\0\0\x06\0"s;
  for (const auto& [tag, type, count, value] : {std::array<std::uint32_t, 4>{256, 4, 1, 1},
                                                {257, 4, 1, 1},
                                                {258, 3, 1, 8},
                                                {270, 2, 0x7ffffff0, 200},
                                                {273, 4, 1, 100},
                                                {279, 4, 1, 1}}) {
    const std::array entry{tag | type << 16, count, value};
    tiff.append(reinterpret_cast<const char*>(entry.data()), sizeof entry);
  }
  for (const auto& [path, limit] : {std::pair{huge_file("v.nrrd", "NRRD0004\n"), "4.0 MiB"},
                                    {huge_file("z/zarr.json", "{"), "16.0 MiB"},
                                    {huge_file("v.xml", "<SpimData>"), "64.0 MiB"},
                                    {huge_file("v.tif", tiff), "64.0 MiB"}}) {
    EXPECT_TRUE(fails_with([&, &name = path] { client.open({name}); }, ErrorCode::over_limit, {path, limit}));
  }
}

TEST_F(Limits, WithoutDescriptorsNewClientsAreToldSoAndOldOnesGoOn) {
  const rlimit few{40, 40};
  ASSERT_EQ(::prlimit(daemon_->process().pid(), RLIMIT_NOFILE, &few, nullptr), 0);
  std::vector<Client> clients;
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(fails_with(
        [&] {
          while (clients.size() < 50) clients.push_back(connect());
        },
        ErrorCode::system, {"out of file descriptors", "LimitNOFILE"}));
  }
  bystander_.reset();
  clients.clear();
  ASSERT_TRUE(reaches("/clients", 1));
  const Bystander newcomer(daemon_->socket());
}

TEST_F(Limits, OutOfMemoryItShedsRequestsAndLives) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer's allocator cannot be capped";
  bystander_.reset();
  RawClient client(daemon_->socket());
  const wire::AcquireT acquire = waiting_batch(client, kMaxBatchBricks);
  set_trap(Trap::hang, path_);
  // It would need most of its reserve to get this much back.
  cap_heap(-20 * kMiB);
  for (std::uint64_t id = 10; id < 14; ++id) client.send(encode(id, acquire));
  const auto answers = client.receive<wire::AnswersT>();
  EXPECT_THAT(answers.refusals.at(0)->failure->message, testing::HasSubstr("out of memory"));
  cap_heap(400 * kMiB);
  const Bystander newcomer(daemon_->socket());
}

}  // namespace
}  // namespace brickcache::test
