#include "cache/store/packed_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "cache/codec/decompress.h"
#include "cache/store/level_store.h"
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::size_t kSegmentBytes = 256 * kKiB;

std::string kind_of(const PackedStream& stream) {
  return fmt::format("{}{}", name_of(stream.packing),
                     stream.packing == Packing::text ? traits_of(stream.numbers).name : "");
}

/// The stream's checksum and length, which show a change that the file's times may not.
std::uint64_t trailer_of(const std::string& path) {
  const auto file = open_bytes(path);
  std::uint64_t trailer = 0;
  if (file->size() >= sizeof trailer)
    file->read(file->size() - sizeof trailer, std::as_writable_bytes(std::span(&trailer, 1)));
  return trailer;
}

/// The size is stored last, so no segment is believed unless the whole stream was sound.
class UnpackedBytes final : public ByteStream {
 public:
  UnpackedBytes(const std::string& path, const PackedStream& stream, Scratch& scratch)
      : path_(path),
        stream_(stream),
        stamp_(stamp_of_file(path)),
        scratch_(scratch),
        trailer_(trailer_of(path)),
        store_(scratch.cache, {{"", kind_of(stream)}, {stamp_, stream.offset}, trailer_}, {}) {
    if (load_size()) return;
    const Descriptor turn = wait_for_turn();
    if (!load_size()) unpack();
  }

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, Bytes out) override {
    if (offset + out.size() > size_)
      throw Error(ErrorCode::unreadable,
                  fmt::format("{} is truncated: it unpacks to {} bytes", path_, size_));
    while (!out.empty()) {
      fetch(offset / kSegmentBytes);
      const ConstBytes rest = ConstBytes(segment_).subspan(offset % kSegmentBytes);
      const std::size_t bytes = std::min(rest.size(), out.size());
      std::copy_n(rest.begin(), bytes, out.begin());
      offset += bytes;
      out = out.subspan(bytes);
    }
  }

 private:
  static constexpr const char* kSizeName = "size";

  static std::string segment_name(std::uint64_t index) { return fmt::format("piece-{}", index); }

  bool load_size() {
    return store_.has(kSizeName) && store_.load(kSizeName, std::as_writable_bytes(std::span(&size_, 1)), 1);
  }

  /// Many readers come to a stream at once. They leave it to the first, for as long as that gets on with it.
  Descriptor wait_for_turn() {
    constexpr std::chrono::seconds kPatience{3};
    save("begun", std::as_bytes(std::span(&stream_.offset, 1)));
    auto last_sign = std::chrono::steady_clock::now();
    for (Stamp seen = kNoStamp; std::chrono::steady_clock::now() < last_sign + kPatience;) {
      if (Descriptor lock = store_.try_lock(); lock || errno != EWOULDBLOCK) return lock;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (const Stamp now = store_.stamp(); std::exchange(seen, now) == now) continue;
      last_sign = std::chrono::steady_clock::now();
      scratch_.progress(0);
    }
    return {};
  }

  /// Returns the bytes that it took on the disk.
  std::uint64_t save(const std::string& name, ConstBytes bytes) {
    if (stamp_of_file(path_) != stamp_) throw_changed();
    scratch_.unpacked = true;
    try {
      return store_.save(name, bytes, 1, {});
    } catch (const Error& error) {
      // Another volume needed the room. What is lost is unpacked again when it is wanted.
      if (error.code() != ErrorCode::not_found) throw;
      return 0;
    }
  }

  void fetch(std::uint64_t index) {
    if (std::exchange(segment_index_, UINT64_MAX) != index) {
      segment_.resize(std::min<std::uint64_t>(kSegmentBytes, size_ - index * kSegmentBytes));
      if (!store_.load(segment_name(index), segment_, 1)) unpack(index);
    }
    segment_index_ = index;
  }

  void unpack(std::uint64_t wanted = UINT64_MAX) {
    if (trailer_of(path_) != trailer_) throw_changed();
    const auto unpacker = Unpacker::start(path_, stream_);
    std::vector<std::byte> segment(kSegmentBytes);
    std::uint64_t size = 0;
    std::uint64_t written = 0;
    const auto keep = [&](const std::string& name, ConstBytes bytes) {
      written += save(name, bytes);
      if (written <= scratch_.cache.limit_bytes) return;
      store_.erase();
      throw Error(ErrorCode::over_limit, fmt::format("unpacked, it needs more than the {} of the cache "
                                                     "folder: raise --cache-size, or store it unpacked",
                                                     size_text(scratch_.cache.limit_bytes)));
    };
    for (std::uint64_t index = 0; segment.size() == kSegmentBytes; ++index) {
      segment.resize(unpacker->read(segment));
      size += segment.size();
      if (index == wanted) segment_ = segment;
      if (!segment.empty() && !store_.has(segment_name(index))) keep(segment_name(index), segment);
      if (index % 64 == 63) scratch_.progress(unpacker->file_bytes_left());
    }
    if (wanted != UINT64_MAX && size != size_) throw_changed();
    size_ = size;
    keep(kSizeName, std::as_bytes(std::span(&size_, 1)));
  }

  std::string path_;
  PackedStream stream_;
  Stamp stamp_;
  Scratch& scratch_;
  std::uint64_t trailer_;
  LevelStore store_;
  std::uint64_t size_ = 0;
  std::vector<std::byte> segment_;
  std::uint64_t segment_index_ = UINT64_MAX;
};

/// libdeflate is three times as fast as zlib, but needs room for all of the stream, and does not say what is
/// wrong with one. Nothing if it fails.
std::optional<std::size_t> inflate_at_once(const std::string& path, const PackedStream& stream, Bytes out) {
  if (stream.packing != Packing::gzip && stream.packing != Packing::zlib) return std::nullopt;
  const std::uint64_t offset = stream.offset;
  const auto file = open_bytes(path);
  if (offset >= file->size() || file->size() - offset > out.size() + out.size() / 8 + kKiB)
    return std::nullopt;
  Buffer stored(file->size() - offset);
  file->read(offset, stored);
  try {
    if (stream.packing == Packing::zlib) return inflate_zlib(stored, out);
    ConstBytes rest = stored;
    std::size_t bytes = inflate_gzip_member(rest, out);
    while (!rest.empty() && rest[0] == std::byte{0x1f})
      bytes += inflate_gzip_member(rest, out.subspan(bytes));
    return bytes;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::unique_ptr<ByteStream> unpack_in_memory(const std::string& path, const PackedStream& stream,
                                             std::uint64_t bytes, Scratch& scratch) {
  constexpr std::size_t kUsualFooterBytes =
      64 * kKiB;  // FreeSurfer, for one, writes its notes after the voxels.
  Buffer unpacked(bytes + kUsualFooterBytes);
  if (const auto size = inflate_at_once(path, stream, unpacked)) {
    unpacked.resize(*size);
    return bytes_in_memory(std::move(unpacked));
  }
  const auto unpacker = Unpacker::start(path, stream);
  constexpr std::size_t kStepBytes = 16 * kSegmentBytes;
  std::size_t size = 0;
  for (std::size_t got = kStepBytes; got == kStepBytes; size += got) {
    if (size > 0) scratch.progress(unpacker->file_bytes_left());
    got = unpacker->read(Bytes(unpacked).subspan(size, std::min(kStepBytes, unpacked.size() - size)));
  }
  unpacked.resize(size);
  for (Buffer rest(4 * kSegmentBytes); unpacker->read(rest) > 0;)
    scratch.progress(unpacker->file_bytes_left());
  return bytes_in_memory(std::move(unpacked));
}

std::unique_ptr<ByteStream> open_unpacked(const std::string& path, const PackedStream& stream,
                                          Scratch& scratch) {
  return std::make_unique<UnpackedBytes>(path, stream, scratch);
}

FileHead::FileHead(const std::string& path, std::size_t most_bytes)
    : bytes(read_head(path, most_bytes)), stream(as_stream(packing_of(bytes))) {
  if (!stream) return;
  bytes.resize(most_bytes);
  bytes.resize(Unpacker::start(path, *stream)->read(std::as_writable_bytes(std::span(bytes))));
}

}  // namespace brickcache
