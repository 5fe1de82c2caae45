// What is asked of GDCM. It is in a module of its own, which a reader loads when it first meets DICOM: the
// library takes longer to start than all others together, and most users never need it.
//
// Only the attributes that are asked for leave the module, and none of its messages, since those may quote
// any value.
#pragma once

#include <cstdint>
#include <istream>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace brickcache {

/// The group in the upper half, the element in the lower.
using DicomTag = std::uint32_t;

struct DicomItem {
  std::map<DicomTag, std::string> values;  ///< Binary numbers are in native byte order.
  std::map<DicomTag, std::vector<DicomItem>> sequences;
};

struct WantedTags {
  std::span<const DicomTag> values;
  std::span<const DicomTag> sequences;
};

struct DicomHeader {
  DicomItem attributes;
  std::string syntax;     ///< The transfer syntax's UID.
  std::string kind;       ///< The UID of its class, as the meta information has it.
  bool parsed = false;    ///< As far as the pixels.
  std::uint64_t end = 0;  ///< Where the reading stopped: at the value of the pixels, if there are any.
};

struct FrameFormat {
  unsigned rows = 0;
  unsigned columns = 0;
  unsigned samples = 1;
  unsigned bits_allocated = 0;
  unsigned bits_stored = 0;
  bool is_signed = false;
  std::string photometric;

  std::size_t bytes() const { return std::size_t{rows} * columns * samples * bits_allocated / 8; }
  friend auto operator<=>(const FrameFormat&, const FrameFormat&) = default;
};

struct DicomLibrary {
  const char* version;  ///< An upgrade may replace the module under a running daemon.

  /// Any number of threads may call it at once.
  DicomHeader (*read_header)(std::istream& file, const WantedTags& wanted);

  bool (*can_decode)(const std::string& syntax);

  /// One compressed frame, to samples side by side. False if it is damaged, or has another format.
  bool (*decode)(const std::string& syntax, const FrameFormat& format, const std::string& in,
                 std::span<char> out);
};

/// Loads the module. Throws `system` if it is not installed.
const DicomLibrary& dicom_library();

}  // namespace brickcache
