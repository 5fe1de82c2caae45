// The bytes of a DICOM file, inflated if all that follows its meta information is one Deflate stream. GDCM
// can only read such a file whole, and takes one that is cut short for a failure of its own.
#pragma once

#include <istream>

#include "cache/store/byte_streams.h"

namespace brickcache {

class DicomBytes {
 public:
  explicit DicomBytes(const std::string& path);

  /// If so, its meta information now names the plain syntax.
  bool was_deflated() const { return !inflated_.empty(); }

  std::uint64_t size() const { return was_deflated() ? inflated_.size() : file_->size(); }
  void read(std::uint64_t offset, Bytes out) const;
  std::unique_ptr<std::istream> stream() const;

 private:
  std::string path_;
  std::unique_ptr<ByteStream> file_;
  std::string inflated_;
};

}  // namespace brickcache
