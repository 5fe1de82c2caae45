// The Nth call of a kind fails, for every N that one client's visit comes to, once or from then on.
#include <csignal>
#include <deque>

#include "tests/faults/fault_test.h"
#include "tests/support/dense_volume.h"

namespace brickcache::test {
namespace {

using namespace std::chrono_literals;

struct Sweep {
  const char* name;
  Call call;
  bool lasting;
};

class NthCall : public FaultTest, public testing::WithParamInterface<Sweep> {
 protected:
  /// Opens, reads and derives. Whatever is granted must be right, and whatever is not must have a cause.
  std::vector<Error> visit(const std::string& path) const {
    std::vector<Error> errors;
    try {
      const Volume volume = connect().open({path});
      const std::vector<BrickRequest> bricks{{{0, 0, 0}}, {{0, 0, 1}}, {{}, 1}};
      for (const BrickResult& result : all_results(volume.acquire_async(bricks, {.timeout = 60s}))) {
        if (result.error) {
          errors.push_back(*result.error);
          continue;
        }
        Voxels got(result.lease.bytes());
        result.lease.copy_to_host(got);
        EXPECT_TRUE(same_bytes(got, (result.index < 2 ? fine_ : coarse_).voxels(result.lease.extent())));
      }
    } catch (const Error& error) {
      errors.push_back(error);
    }
    for (const Error& error : errors) EXPECT_NE(error.code(), ErrorCode::timed_out) << error.what();
    return errors;
  }

  /// Nothing of it is cached. They are made ahead, since a reader waits for a file that is brand new.
  std::string fresh_file() {
    while (fresh_.size() < 32) {
      std::filesystem::copy_file(original_, fresh_.emplace_back(folder_ / std::to_string(copies_++)));
    }
    std::string path = std::move(fresh_.front());
    fresh_.pop_front();
    return path;
  }

  void SetUp() override {
    const TestArray array(
        create_file(original_).get(), dims_of(fine_.shape),
        {H5T_NATIVE_UINT16, {4, 4, 16}, [](hid_t creation) { H5Pset_deflate(creation, 1); }});
    array.write_all(H5T_NATIVE_UINT16, fine_.bytes);
  }

  std::string original_ = folder_ / "original.h5";
  DenseVolume fine_ = TestVolume{{4, 4, 24}};
  DenseVolume coarse_ = fine_.coarser(VoxelCoord::all(2));
  std::deque<std::string> fresh_;
  int copies_ = 0;
};

TEST_P(NthCall, FailsAndNoVoxelIsWrongAndTheDaemonRecovers) {
  const auto [name, call, lasting] = GetParam();
  if (kSanitized && (call == Call::daemon_allocation || call == Call::reader_allocation))
    GTEST_SKIP() << "the sanitizer's allocator cannot be made to fail";
  Lease held;
  const auto restart = [&] {
    start_with_faults({"--brick", "16", "--host-memory", "32M"});
    held = connect().open({original_}).acquire({{}});
    ASSERT_THAT(visit(fresh_file()), testing::IsEmpty());
  };
  restart();
  std::int64_t passes = 0;
  for (; !HasFailure(); ++passes) {
    SCOPED_TRACE("after " + std::to_string(passes) + " calls");
    // So that starting a reader is part of the visit.
    if (call == Call::descriptor) {
      for (const pid_t reader : readers()) ::kill(reader, SIGKILL);
      ASSERT_TRUE(eventually([&] { return figure_in(connect().stats_json(), "/readers/running") == 0; }));
    }
    const std::string path = fresh_file();
    faults().arm(call, passes, lasting);
    const std::vector<Error> errors = visit(path);
    const bool struck = faults().failures > 0;
    // No program can go on without any memory. It says so, and its clients hear of it.
    const bool fatal = struck && call == Call::daemon_allocation && lasting;
    // It may still be spending its reserve.
    if (fatal) {
      ASSERT_EQ(daemon_->process().wait(), 1);
    }
    faults().arm(Call::none);
    if (!struck) break;
    ASSERT_TRUE(holds(held, TestVolume{fine_.shape}));
    if (fatal) {
      ASSERT_THAT(daemon_->log(), testing::HasSubstr("no more memory"));
      restart();
      continue;
    }
    // A job that the fault has already struck may still be on its way.
    ASSERT_TRUE(eventually([&] {
      const Client client = connect();
      client.evict();
      const std::string stats = client.stats_json();
      return figure_in(stats, "/host/used_bytes") + figure_in(stats, "/readers/busy") == 0;
    }));
    // Each idle reader that the fault struck may still be ending, and cost a visit.
    std::size_t ending = call == Call::receive ? figure_in(connect().stats_json(), "/readers/running") : 0;
    std::vector<Error> left = visit(path);
    for (; !left.empty() && ending > 0; --ending) left = visit(path);
    // Nothing is remembered of the fault, but that the file crashed readers.
    for (const Error& error : left) ASSERT_THAT(error.what(), testing::HasSubstr("left alone"));
    ASSERT_TRUE(eventually([&] { return figure_in(connect().stats_json(), "/leases") == 1; }));
  }
  EXPECT_GE(passes, 4) << "the faults did not get in";
  RecordProperty("calls", std::to_string(passes));
}

std::vector<Sweep> all_sweeps() {
  std::vector<Sweep> sweeps;
  using enum Call;
  for (const auto& [name, call] : {std::pair{"FileRead", file_read},
                                   {"FileWrite", file_write},
                                   {"DaemonAllocation", daemon_allocation},
                                   {"ReaderAllocation", reader_allocation},
                                   {"Send", send},
                                   {"Receive", receive},
                                   {"Descriptor", descriptor}}) {
    sweeps.insert(sweeps.end(), {{name, call, false}, {name, call, true}});
  }
  return sweeps;
}

INSTANTIATE_TEST_SUITE_P(Each, NthCall, testing::ValuesIn(all_sweeps()), [](const auto& each) {
  return std::string(each.param.name) + (each.param.lasting ? "ForGood" : "Once");
});

}  // namespace
}  // namespace brickcache::test
