#include "cache/store/byte_streams.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>

#include "cache/store/level_store.h"
#include "proto/byte_size.h"
#include "proto/error.h"
#include "util/os/descriptor.h"

namespace brickcache {
namespace {

constexpr std::size_t kUnpackedPieceBytes = 256 * kKiB;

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

/// One pass over a stream, of one member or many.
class Inflater {
 public:
  Inflater(const std::string& path, std::uint64_t offset) : file_(path), offset_(offset) {
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { ::inflateEnd(&stream_); }

  /// Short only at the end, once the checksum has been found right.
  std::size_t read(Bytes out) {
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) refill();
      // What follows a member is another, or padding.
      if (member_ended_ && (stream_.avail_in == 0 || *stream_.next_in != 0x1f)) break;
      if (member_ended_) ::inflateReset(&stream_);
      const int status = ::inflate(&stream_, Z_NO_FLUSH);
      member_ended_ = status == Z_STREAM_END;
      if (status != Z_OK && !member_ended_)
        throw Error(ErrorCode::unreadable, status == Z_BUF_ERROR ? "its gzip stream is truncated"
                                                                 : "its gzip stream is damaged, or is none");
    }
    return out.size() - stream_.avail_out;
  }

  std::uint64_t file_bytes_left() const { return file_.size() - std::min(offset_, file_.size()); }

 private:
  void refill() {
    input_.resize(std::min<std::uint64_t>(file_bytes_left(), 64 * kKiB));
    file_.read(std::exchange(offset_, offset_ + input_.size()), input_);
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(input_.size());
  }

  FileBytes file_;
  std::uint64_t offset_;
  std::vector<std::byte> input_;
  z_stream stream_{};
  bool member_ended_ = false;
};

/// The stream's checksum and length, which show a change that the file's times may not.
std::uint64_t trailer_of(const std::string& path) {
  FileBytes file(path);
  std::uint64_t trailer = 0;
  if (file.size() >= sizeof trailer)
    file.read(file.size() - sizeof trailer, std::as_writable_bytes(std::span(&trailer, 1)));
  return trailer;
}

/// The size is stored last, so no piece is believed unless the whole stream was sound.
class UnpackedBytes final : public ByteStream {
 public:
  UnpackedBytes(const std::string& path, std::uint64_t offset, Scratch& scratch)
      : path_(path),
        offset_(offset),
        stamp_(stamp_of_file(path)),
        scratch_(scratch),
        trailer_(trailer_of(path)),
        store_(scratch.cache, {{"", "gzip"}, {stamp_, offset}, trailer_}, {}) {
    if (!store_.has(kSizeName) || !store_.load(kSizeName, std::as_writable_bytes(std::span(&size_, 1)), 1))
      unpack();
  }

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, Bytes out) override {
    if (offset + out.size() > size_)
      throw Error(ErrorCode::unreadable,
                  fmt::format("{} is truncated: it unpacks to {} bytes", path_, size_));
    while (!out.empty()) {
      fetch(offset / kUnpackedPieceBytes);
      const ConstBytes rest = ConstBytes(piece_).subspan(offset % kUnpackedPieceBytes);
      const std::size_t bytes = std::min(rest.size(), out.size());
      std::copy_n(rest.begin(), bytes, out.begin());
      offset += bytes;
      out = out.subspan(bytes);
    }
  }

 private:
  static constexpr const char* kSizeName = "size";

  static std::string piece_name(std::uint64_t index) { return fmt::format("piece-{}", index); }

  void fetch(std::uint64_t index) {
    if (std::exchange(piece_index_, UINT64_MAX) != index) {
      piece_.resize(std::min<std::uint64_t>(kUnpackedPieceBytes, size_ - index * kUnpackedPieceBytes));
      if (!store_.load(piece_name(index), piece_, 1)) unpack(index);
    }
    piece_index_ = index;
  }

  void unpack(std::uint64_t wanted = UINT64_MAX) {
    if (trailer_of(path_) != trailer_) throw_changed();
    Inflater inflater(path_, offset_);
    std::vector<std::byte> piece(kUnpackedPieceBytes);
    std::uint64_t size = 0;
    std::uint64_t written = 0;
    const auto save = [&](const std::string& name, ConstBytes bytes) {
      if (stamp_of_file(path_) != stamp_) throw_changed();
      scratch_.unpacked = true;
      try {
        written += store_.save(name, bytes, 1, {});
      } catch (const Error& error) {
        // Another volume needed the room. What is lost is unpacked again when it is wanted.
        if (error.code() != ErrorCode::not_found) throw;
      }
      if (written <= scratch_.cache.limit_bytes) return;
      store_.erase();
      throw Error(
          ErrorCode::over_limit,
          fmt::format(
              "unpacked, it needs more than the {} of the cache folder: raise --cache-size, or gunzip it",
              size_text(scratch_.cache.limit_bytes)));
    };
    for (std::uint64_t index = 0; piece.size() == kUnpackedPieceBytes; ++index) {
      piece.resize(inflater.read(piece));
      size += piece.size();
      if (index == wanted) piece_ = piece;
      if (!piece.empty() && !store_.has(piece_name(index))) save(piece_name(index), piece);
      if (index % 64 == 63) scratch_.progress(inflater.file_bytes_left());
    }
    if (wanted != UINT64_MAX && size != size_) throw_changed();
    size_ = size;
    save(kSizeName, std::as_bytes(std::span(&size_, 1)));
  }

  std::string path_;
  std::uint64_t offset_;
  Stamp stamp_;
  Scratch& scratch_;
  std::uint64_t trailer_;
  LevelStore store_;
  std::uint64_t size_ = 0;
  std::vector<std::byte> piece_;
  std::uint64_t piece_index_ = UINT64_MAX;
};

}  // namespace

std::unique_ptr<ByteStream> open_bytes(const std::string& path) {
  return std::make_unique<FileBytes>(path);
}

std::unique_ptr<ByteStream> open_gzip(const std::string& path, std::uint64_t offset, Scratch& scratch) {
  return std::make_unique<UnpackedBytes>(path, offset, scratch);
}

std::string read_head(const std::string& path, std::size_t bytes) {
  FileBytes file(path);
  std::string head(std::min<std::uint64_t>(bytes, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(head)));
  return head;
}

std::string read_gzip_head(const std::string& path, std::size_t bytes) {
  std::string head(bytes, '\0');
  head.resize(Inflater(path, 0).read(std::as_writable_bytes(std::span(head))));
  return head;
}

}  // namespace brickcache
