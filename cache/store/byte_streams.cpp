#include "cache/store/byte_streams.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "proto/byte_size.h"
#include "proto/error.h"
#include "util/os/descriptor.h"

namespace brickcache {
namespace {

class FileBytes final : public ByteStream {
 public:
  explicit FileBytes(const std::string& path)
      : file_(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)), path_(path) {
    struct stat status{};
    if (!file_ || ::fstat(file_.get(), &status) != 0)
      throw_errno("cannot open " + path, errno == ENOENT ? ErrorCode::not_found : ErrorCode::unreadable);
    if (!S_ISREG(status.st_mode)) throw Error(ErrorCode::unreadable, path + " is not a regular file");
    size_ = static_cast<std::uint64_t>(status.st_size);
  }

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, Bytes out) override {
    while (!out.empty()) {
      const ssize_t got = ::pread(file_.get(), out.data(), out.size(), static_cast<off_t>(offset));
      if (got < 0) throw_errno("cannot read " + path_, ErrorCode::unreadable);
      if (got == 0)
        throw Error(ErrorCode::unreadable, fmt::format("{} is truncated: it ends at byte {}", path_, size_));
      offset += static_cast<std::uint64_t>(got);
      out = out.subspan(static_cast<std::size_t>(got));
    }
  }

 private:
  Descriptor file_;
  std::string path_;
  std::uint64_t size_ = 0;
};

class BytesInMemory final : public ByteStream {
 public:
  explicit BytesInMemory(Buffer bytes) : bytes_(std::move(bytes)) {}

  std::uint64_t size() const override { return bytes_.size(); }

  void read(std::uint64_t offset, Bytes out) override {
    ConstBytes rest = bytes_;
    take_bytes(rest, offset);
    copy_bytes(take_bytes(rest, out.size()), out.data());
  }

 private:
  Buffer bytes_;
};

}  // namespace

std::unique_ptr<ByteStream> bytes_in_memory(Buffer bytes) {
  return std::make_unique<BytesInMemory>(std::move(bytes));
}

std::string read_text_file(const std::string& path, std::size_t most_bytes) {
  if (FileBytes(path).size() > most_bytes)
    throw Error(ErrorCode::over_limit, fmt::format("{} is longer than {}", path, size_text(most_bytes)));
  return read_head(path, most_bytes);
}

std::unique_ptr<ByteStream> open_bytes(const std::string& path) {
  return std::make_unique<FileBytes>(path);
}

std::string read_head(const std::string& path, std::size_t bytes) {
  FileBytes file(path);
  std::string head(std::min<std::uint64_t>(bytes, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(head)));
  return head;
}

}  // namespace brickcache
