// The Python scripts that the benchmark carries.
#pragma once

#include <filesystem>

namespace brickcache {

/// All of them, under their own names, so that they can import each other.
void write_scripts(const std::filesystem::path& folder);

}  // namespace brickcache
