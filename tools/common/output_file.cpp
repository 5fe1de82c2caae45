#include "tools/common/output_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <random>

#include "proto/byte_size.h"
#include "proto/error.h"
#include "tools/common/interrupt.h"

namespace brickcache {

namespace fs = std::filesystem;

OutputFile::OutputFile(const fs::path& path, std::uint64_t expected_bytes) {
  if (!path.has_filename() || path == "-" ||
      (fs::exists(fs::symlink_status(path)) && !fs::is_regular_file(path))) {
    throw Error(ErrorCode::bad_request,
                fmt::format("cannot write '{}': the output must be a regular file", path.string()));
  }
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path));
  path_ = resolved;
  std::error_code no_folder;
  if (const std::uint64_t room = fs::space(resolved.parent_path(), no_folder).available;
      expected_bytes > room) {
    throw Error(ErrorCode::system, fmt::format("cannot write {}: it needs {}, and the disk has {} free",
                                               path_, size_text(expected_bytes), size_text(room)));
  }
  catch_interrupts();
  temporary_ = resolved.parent_path() / fmt::format(".brickcache-{:08x}.part", std::random_device()());
  file_ = Descriptor(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file_) throw_errno("cannot write " + path_);
}

OutputFile::~OutputFile() {
  ::unlink(temporary_.c_str());
}

void OutputFile::write_at(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0) throw_errno("cannot write " + path_);
    offset += static_cast<std::uint64_t>(written);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void OutputFile::commit() {
  throw_if_interrupted();
  if (::close(file_.release()) != 0 || ::rename(temporary_.c_str(), path_.c_str()) != 0)
    throw_errno("cannot write " + path_);
}

}  // namespace brickcache
