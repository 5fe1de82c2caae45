// `brickcache bench`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace brickcache {

struct BenchCall {
  std::string device = "auto";
  std::uint64_t volume_bytes = 0;  ///< 0 for the default, which depends on the back end.
  int rounds = 5;
  std::string folder = std::filesystem::temp_directory_path();
  std::string python = "python3";  ///< Runs the peers. Empty to leave them out.
  bool on_gpu = false;             ///< What `device` came to.
  std::vector<std::string> only;   ///< Empty for all parts.
  bool json = false;
};

void run_bench(BenchCall call);

}  // namespace brickcache
