// The frames of one DICOM file, each read by itself: GDCM would hold them all in memory.
#pragma once

#include "cache/source/dicom/bytes.h"
#include "cache/source/dicom/file.h"
#include "cache/store/files.h"

namespace brickcache {

bool is_known_syntax(const std::string& syntax);

/// Why frames of this format cannot be read in it, or "".
std::string refusal_of_syntax(const std::string& syntax, const FrameFormat& format);

/// As users are shown it.
std::string name_of_syntax(const std::string& syntax);

/// Notes how the element is stored whose value starts at `pixel_offset`. False unless that is the pixels.
bool find_pixels(DicomFile& file, const DicomBytes& bytes);

class DicomPixels {
 public:
  DicomPixels(std::shared_ptr<const DicomFile> file, Files& files);

  const DicomFile& file() const { return *file_; }

  /// Samples side by side, in native byte order, and with only their stored bits.
  void read(std::size_t frame, Bytes out);

 private:
  struct Fragment {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  void find_fragments();
  void read_file(std::uint64_t offset, Bytes out);
  void read_plain(std::size_t frame, Bytes out);
  void read_compressed(std::size_t frame, Bytes out);

  std::shared_ptr<const DicomFile> file_;
  Files& files_;
  DicomBytes bytes_;
  std::vector<std::vector<Fragment>> fragments_;  // Of each frame.
};

}  // namespace brickcache
