#include <future>
#include <nlohmann/json.hpp>

#include "tests/faults/fault_test.h"

namespace brickcache::test {
namespace {

class Soak : public BackendDaemonTest {
 protected:
  Finished soak(int seconds, int clients) const {
    return run_program("brickcache",
                       {"soak", "--device", name_of(backend_), "--seconds", std::to_string(seconds),
                        "--clients", std::to_string(clients), "--dir", folder_ / "."});
  }
};

TEST_P(Soak, AShortOneFindsNoFault) {
  // Under a sanitizer, freed memory is held back and each process is several times as heavy.
  const Finished run = soak(backend_ == BackendKind::cuda ? 60 : 15, kSanitized ? 16 : 64);
  ASSERT_FALSE(run.output.empty()) << run.errors;
  const nlohmann::json report = nlohmann::json::parse(run.output);
  for (const std::string fault : report.at("faults"))
    EXPECT_TRUE(kSanitized && fault.starts_with("heap_bytes")) << fault;
  EXPECT_EQ(run.status, report.at("faults").empty() ? 0 : 1);
  for (const char* event :
       {"gpu/evictions", "host/evictions", "uploads/direct_bricks", "derived_chunks", "zero_bricks"})
    EXPECT_GT(report.at("daemon").at(event), 0) << event;
}

TEST_P(Soak, ItFailsIfVoxelsAreNotTheExpectedOnes) {
  auto run = std::async(std::launch::async, [&] { return soak(200, 8); });
  std::filesystem::path folder;
  ASSERT_TRUE(eventually([&] {
    for (const auto& entry : std::filesystem::directory_iterator(folder_ / ".")) folder = entry;
    return std::filesystem::exists(folder / "client-0");
  }));
  std::fstream(folder / "expected-uint80", std::ios::in | std::ios::out) << std::string(900'000, 'x');
  const Finished finished = run.get();
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, testing::HasSubstr("wrong voxels"));
}

INSTANTIATE_FOR_BACKENDS(Soak);

}  // namespace
}  // namespace brickcache::test
