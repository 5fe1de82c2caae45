// The daemon's configuration file: one long option a line, as `gpu-memory = 8G`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace brickcache {

struct Setting {
  int line = 0;
  std::string name;  ///< In lower case, with hyphens.
  std::string value;
  bool bare = false;  ///< The name stands alone, with no `=`.
};

/// Throws `bad_request`, naming the line.
std::vector<Setting> parse_config(std::string_view text);

/// Throws `bad_request` if the file cannot be read, or is too long to be one.
std::vector<Setting> read_config(const std::string& path);

}  // namespace brickcache
