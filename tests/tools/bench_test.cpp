// The benchmark at a small size: that it runs, and that its ratios are those of its own figures. Never its
// speed.
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/daemon_test.h"

namespace brickcache::test {
namespace {

class Bench : public BackendDaemonTest {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "its smallest volumes take minutes under a sanitizer";
    BackendDaemonTest::SetUp();
  }

  void run(const std::string& parts, const std::string& python = "") {
    const Finished bench =
        run_program("brickcache", {"bench", "--json", "--device", name_of(backend_), "--size",
                                   parts == "upload" ? "256M" : "128M", "--rounds", "1", "--only", parts,
                                   "--python", python, "--dir", folder_ / ""});
    ASSERT_EQ(bench.status, 0) << bench.errors;
    report_ = nlohmann::json::parse(bench.output);
    errors_ = bench.errors;
    EXPECT_EQ(report_.at("hardware").at("backend"), name_of(backend_));
    EXPECT_TRUE(std::filesystem::is_empty(folder_ / ""));
  }

  double at(const std::string& pointer) const { return report_.at(nlohmann::json::json_pointer(pointer)); }

  nlohmann::json report_;
  std::string errors_;
};

TEST_P(Bench, TimesUploadsOfDataThatShrinksAsItShould) {
  ASSERT_NO_FATAL_FAILURE(run("upload"));
  const auto rate = [&](const std::string& name) {
    return at("/upload/gigabytes_per_second/" + name + "/median");
  };
  EXPECT_DOUBLE_EQ(at("/ratios/bulk_vs_link"), rate("bulk") / rate("link"));
  EXPECT_DOUBLE_EQ(at("/ratios/bulk_vs_naive"), rate("bulk") / rate("naive"));
  EXPECT_DOUBLE_EQ(at("/ratios/direct_vs_naive"), rate("direct") / rate("naive"));
  EXPECT_DOUBLE_EQ(at("/ratios/lz4_bulk_vs_link"), rate("lz4_bulk") / rate("link"));
  EXPECT_EQ(at("/upload/verified_bricks"), 4 * 768);
  EXPECT_NEAR(at("/upload/lz4_compression"), 2.25, 0.25);
}

TEST_P(Bench, ComparesColdLoadsWithTheBestPeer) {
  ASSERT_NO_FATAL_FAILURE(run("cold", test_python()));
  const std::string rates = "/cold/lz4/gigabytes_per_second/";
  const double ours = at(rates + "brickcache/median");
  EXPECT_NEAR(at("/cold/lz4/compression"), 1.85, 0.25);
  EXPECT_DOUBLE_EQ(at("/ratios/cold_lz4_vs_decode"), ours / at(rates + "decode/median"));
  if (backend_ == BackendKind::cuda && errors_.find("'cupy'") != std::string::npos)
    GTEST_SKIP() << "the peers need CuPy";
  const nlohmann::json peers = report_.at(nlohmann::json::json_pointer(rates + "peers"));
  EXPECT_EQ(peers.size(), 9U);
  EXPECT_DOUBLE_EQ(at("/ratios/cold_lz4_vs_peer"), ours / std::ranges::max(peers).get<double>());
  const nlohmann::json zstd = report_.at("cold").at("zstd").at("gigabytes_per_second");
  EXPECT_DOUBLE_EQ(at("/ratios/again_zstd_vs_peer"), zstd.at("again").at("median").get<double>() /
                                                         std::ranges::max(zstd.at("peers")).get<double>());
}

TEST_P(Bench, ComparesPatchesFromPythonWithTheBestPeer) {
  if (backend_ != BackendKind::cuda) GTEST_SKIP() << "it is of interest on a GPU only";
  ASSERT_NO_FATAL_FAILURE(run("python", test_python()));
  if (!report_.contains("python")) GTEST_SKIP() << errors_;
  const auto rate = [&](const std::string& name) {
    return at("/python/patches_per_second/" + name + "/median");
  };
  EXPECT_DOUBLE_EQ(at("/ratios/python_patches_vs_peer"),
                   rate("brickcache") / std::max(rate("h5py"), rate("tensorstore")));
  EXPECT_GT(at("/python/bytes_of_four_processes/h5py/host"), 4 * 60e6);
}

TEST_P(Bench, ComparesTrainingJobsWithTheBestPeer) {
  if (backend_ != BackendKind::cuda) GTEST_SKIP() << "it is of interest on a GPU only";
  ASSERT_NO_FATAL_FAILURE(run("training", test_python()));
  if (!report_.contains("training")) GTEST_SKIP() << errors_;
  const auto rate = [&](const std::string& name) { return at("/training/per_second/" + name + "/median"); };
  EXPECT_DOUBLE_EQ(at("/ratios/patches_out_of_core_vs_peer"),
                   rate("patches_out_of_core/brickcache") / rate("patches_out_of_core/tensorstore"));
  EXPECT_DOUBLE_EQ(at("/ratios/scans_first_epoch_vs_peer"),
                   rate("scans_first_epoch/brickcache") /
                       std::max(rate("scans_first_epoch/gzip"), rate("scans_first_epoch/nibabel")));
}

TEST_P(Bench, ComparesBatchesWithTensorsThatHoldEverything) {
  if (backend_ != BackendKind::cuda) GTEST_SKIP() << "it is of interest on a GPU only";
  ASSERT_NO_FATAL_FAILURE(run("in_core", test_python()));
  if (!report_.contains("in_core")) GTEST_SKIP() << errors_;
  const std::string rates = "/in_core/batches_per_second/many_volumes_vs_in_core/";
  EXPECT_DOUBLE_EQ(at("/ratios/many_volumes_vs_in_core"),
                   at(rates + "brickcache/median") / at(rates + "stack/median"));
}

TEST_P(Bench, ComparesEverydayReadsCellByCell) {
  ASSERT_NO_FATAL_FAILURE(run("everyday", test_python()));
  if (!report_.contains("everyday")) GTEST_SKIP() << errors_;
  double worst = INFINITY;
  double logarithms = 0;
  int cells = 0;
  for (const auto& jobs : report_["everyday"]["cells"]) {
    for (const auto& states : jobs) {
      for (const auto& cell : states) {
        const double ours = cell.at("ms");
        const double peer = cell.at("peer_ms");
        worst = std::min(worst, (peer + 0.2) / ours);
        logarithms += std::log(peer / ours);
        ++cells;
      }
    }
  }
  // Thirteen files, of which the flat one has no plane along z.
  EXPECT_EQ(cells, 2 * (13 * (backend_ == BackendKind::cuda ? 9 : 8) - 1));
  EXPECT_NEAR(at("/ratios/everyday_worst"), worst, 1e-9);
  EXPECT_NEAR(at("/ratios/everyday_geomean"), std::exp(logarithms / cells), 1e-9);
}

TEST_P(Bench, KeepsTheOtherPartsWhenOneFails) {
  const Finished bench = run_program(
      "brickcache", {"bench", "--json", "--device", name_of(backend_), "--size", "128M", "--rounds", "1",
                     "--only", "cores,python", "--python", "false", "--dir", folder_ / ""});
  EXPECT_EQ(bench.status, 1);
  report_ = nlohmann::json::parse(bench.output);
  EXPECT_GT(at("/cores/gigabytes_per_second/1"), 0);
  EXPECT_THAT(report_.at("failures").at("python").get<std::string>(), testing::HasSubstr("Python failed"));
  EXPECT_FALSE(report_.contains("python"));
}

TEST_P(Bench, CountsDecodesAndScalesWithCores) {
  ASSERT_NO_FATAL_FAILURE(run("sweep,cores,disk"));
  for (const char* load : {"cubes_to_gpu", "cubes_to_host", "slices_to_gpu", "slices_to_host"}) {
    const double decodes = at(std::string("/sweep/") + load + "/decodes_per_chunk");
    EXPECT_EQ(decodes >= 1, std::string_view(load).ends_with("gpu"))
        << "a preload to the host decodes nothing";
    EXPECT_LE(decodes, at("/ratios/decodes_per_chunk"));
  }
  EXPECT_GT(at("/sweep/cubes_to_gpu/memory_bytes"), at("/sweep/host_budget_bytes") / 2);
  EXPECT_GT(at("/cores/gigabytes_per_second/1"), 0);
}

INSTANTIATE_FOR_BACKENDS(Bench);

}  // namespace
}  // namespace brickcache::test
