// A file that appears whole or not at all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "util/os/descriptor.h"

namespace brickcache {

class OutputFile {
 public:
  /// Starts a temporary file beside `path`, and refuses at once if `expected_bytes` will not fit.
  OutputFile(const std::filesystem::path& path, std::uint64_t expected_bytes);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::string& temporary_path() const { return temporary_; }
  void write_at(std::uint64_t offset, std::span<const std::byte> bytes);

  /// Puts the file in its place. Until then, whatever was there is untouched.
  void commit();

 private:
  std::string path_;
  std::string temporary_;
  Descriptor file_;
};

}  // namespace brickcache
