#include "cache/source/vtk/data_array.h"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "cache/model/memory_plan.h"
#include "proto/byte_size.h"
#include "proto/error.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kMaxVtkBlocks = 1 << 24;

/// The file from some offset on, decoded if it is Base64.
class Payload {
 public:
  Payload(const VtkDataArray& array, Files& files)
      : array_(array), files_(files), file_(open_bytes(array.path)) {}

  /// Takes the next numbers of the header.
  std::vector<std::uint64_t> take_words(std::uint64_t count) {
    if (count > file_->size() / array_.word_bytes)
      throw Error(ErrorCode::unreadable, "its table of blocks is damaged or truncated");
    Buffer bytes(count * array_.word_bytes);
    read(0, bytes);
    skipped_ += bytes.size();
    std::vector<std::uint64_t> words(count);
    ConstBytes rest = bytes;
    for (std::uint64_t& word : words)
      word = (array_.big_endian ? take_big_endian : take_little_endian)(rest, array_.word_bytes);
    return words;
  }

  /// The header may be encoded by itself, and then ends in padding.
  void end_header() {
    if (!array_.base64 || skipped_ % 3 == 0) return;
    const std::uint64_t end = array_.offset + (skipped_ / 3 + 1) * 4;
    std::byte last{};
    file_->read(end - 1, {&last, 1});
    if (last != std::byte{'='}) return;
    array_.offset = end;
    skipped_ = 0;
  }

  void read(std::uint64_t offset, Bytes out) {
    offset += skipped_;
    if (!array_.base64) return read_file(array_.offset + offset, out);
    std::string text((offset % 3 + out.size() + 2) / 3 * 4, '\0');
    read_file(array_.offset + offset / 3 * 4, std::as_writable_bytes(std::span(text)));
    const std::string decoded = from_base64(text);
    if (decoded.size() < offset % 3 + out.size())
      throw Error(ErrorCode::unreadable, "its Base64 is damaged, cut short, or broken into lines");
    decoded.copy(reinterpret_cast<char*>(out.data()), out.size(), offset % 3);
  }

 private:
  void read_file(std::uint64_t offset, Bytes out) {
    file_->read(offset, out);
    files_.touch(array_.path, offset, out.size());
  }

  VtkDataArray array_;
  Files& files_;
  std::unique_ptr<ByteStream> file_;
  std::uint64_t skipped_ = 0;
};

void require_array_bytes(std::uint64_t has, std::uint64_t needed) {
  if (has != needed)
    throw Error(ErrorCode::unreadable,
                fmt::format("its array has {} bytes, where its extent needs {}", has, needed));
}

class PlainArray final : public ByteStream {
 public:
  PlainArray(const VtkDataArray& array, std::uint64_t bytes, Files& files)
      : payload_(array, files), size_(bytes) {
    require_array_bytes(payload_.take_words(1)[0], bytes);
    payload_.end_header();
  }

  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, Bytes out) override { payload_.read(offset, out); }

 private:
  Payload payload_;
  std::uint64_t size_;
};

/// Its header has the number of blocks, their size, that of a shorter last one or 0, and each one's stored
/// size.
class BlockedArray final : public ByteStream {
 public:
  BlockedArray(const VtkDataArray& array, std::uint64_t bytes, Files& files)
      : payload_(array, files), compressor_(array.compressor), size_(bytes) {
    const std::vector<std::uint64_t> words = payload_.take_words(3);
    block_bytes_ = words[1];
    if (words[0] == 0 || words[0] > kMaxVtkBlocks || block_bytes_ == 0 || block_bytes_ > kMaxChunkBytes ||
        words[2] > block_bytes_)
      throw Error(ErrorCode::unreadable, "its table of blocks is damaged");
    require_array_bytes((words[0] - 1) * block_bytes_ + (words[2] == 0 ? block_bytes_ : words[2]), bytes);
    ends_ = payload_.take_words(words[0]);
    payload_.end_header();
    if (std::ranges::max(ends_) > std::min(block_bytes_, bytes) / 4 * 5 + kKiB)
      throw Error(ErrorCode::unreadable, "its table of blocks is damaged");
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
  }

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, Bytes out) override {
    while (!out.empty()) {
      const std::uint64_t index = offset / block_bytes_;
      const std::uint64_t whole = std::min(block_bytes_, size_ - index * block_bytes_);
      const Bytes part = out.first(std::min<std::uint64_t>(out.size(), whole - offset % block_bytes_));
      if (part.size() == whole) {
        decode(index, part);
      } else {
        if (std::exchange(kept_index_, UINT64_MAX) != index) {
          kept_.resize(whole);
          decode(index, kept_);
        }
        kept_index_ = index;
        std::copy_n(&kept_[offset % block_bytes_], part.size(), part.begin());
      }
      offset += part.size();
      out = out.subspan(part.size());
    }
  }

 private:
  void decode(std::uint64_t index, Bytes out) {
    const std::uint64_t start = index == 0 ? 0 : ends_[index - 1];
    Buffer stored(ends_[index] - start);
    payload_.read(start, stored);
    decode_chain(compressor_, std::move(stored), out);
  }

  Payload payload_;
  std::vector<Codec> compressor_;
  std::uint64_t size_;
  std::uint64_t block_bytes_ = 0;
  std::vector<std::uint64_t> ends_;
  std::vector<std::byte> kept_;
  std::uint64_t kept_index_ = UINT64_MAX;
};

}  // namespace

std::uint64_t VtkDataArray::plain_offset(std::uint64_t bytes, Files& files) const {
  require_array_bytes(Payload(*this, files).take_words(1)[0], bytes);
  return offset + word_bytes;
}

std::unique_ptr<ByteStream> VtkDataArray::open(std::uint64_t bytes, Files& files) const {
  if (compressor.empty()) return std::make_unique<PlainArray>(*this, bytes, files);
  return std::make_unique<BlockedArray>(*this, bytes, files);
}

}  // namespace brickcache
