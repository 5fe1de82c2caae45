// `brickcache soak`.
#pragma once

#include <filesystem>
#include <string>

namespace brickcache {

struct SoakCall {
  std::string device = "auto";
  int seconds = 600;
  std::size_t clients = 64;
  std::string folder = std::filesystem::temp_directory_path();
};

void run_soak(const SoakCall& call);
void run_soak_client(const std::string& socket, const std::string& folder, std::size_t index);

}  // namespace brickcache
