#include "cache/source/dicom/bytes.h"

#include <fstream>
#include <sstream>

#include "cache/store/unpacker.h"
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {

DicomBytes::DicomBytes(const std::string& path) : path_(path), file_(open_bytes(path)) {
  constexpr std::string_view kDeflated = "1.2.840.10008.1.2.1.99";
  constexpr std::size_t kMetaStart =
      144;  // After the preamble, the signature, and the element that has its length.
  constexpr std::size_t kMaxInflatedBytes = 256 * kMiB;
  std::string head(std::min<std::uint64_t>(file_->size(), kKiB), '\0');
  file_->read(0, std::as_writable_bytes(std::span(head)));
  if (packing_of(head)) throw Error(ErrorCode::unsupported, "it is compressed as a whole: unpack it first");
  const std::size_t syntax = head.find(kDeflated, kMetaStart);
  if (syntax == std::string::npos) return;
  ConstBytes length = std::as_bytes(std::span(head)).subspan(kMetaStart - 4);
  const std::uint64_t meta_end = kMetaStart + take_little_endian(length, 4);
  if (syntax >= meta_end || meta_end > kMiB) return;
  inflated_ = read_head(path, meta_end).replace(syntax + kDeflated.size() - 3, 3, 3, '\0');
  const auto unpacker = Unpacker::start(path, {Packing::deflate, meta_end});
  std::size_t size = inflated_.size();
  while (size == inflated_.size()) {
    if (size >= kMaxInflatedBytes)
      throw Error(ErrorCode::over_limit, "it is deflated, and longer than " + size_text(kMaxInflatedBytes) +
                                             ": gdcmconv --raw inflates it");
    inflated_.resize(std::min(2 * size, kMaxInflatedBytes));
    size += unpacker->read(std::as_writable_bytes(std::span(inflated_).subspan(size)));
  }
  inflated_.resize(size);
}

void DicomBytes::read(std::uint64_t offset, Bytes out) const {
  if (!was_deflated()) return file_->read(offset, out);
  ConstBytes rest = std::as_bytes(std::span(inflated_));
  take_bytes(rest, offset);
  copy_bytes(take_bytes(rest, out.size()), out.data());
}

std::unique_ptr<std::istream> DicomBytes::stream() const {
  if (was_deflated()) return std::make_unique<std::istringstream>(inflated_);
  return std::make_unique<std::ifstream>(path_, std::ios::binary);
}

}  // namespace brickcache
