#include <gdcmImage.h>
#include <gdcmJPEG2000Codec.h>
#include <gdcmJPEGCodec.h>
#include <gdcmJPEGLSCodec.h>
#include <gdcmReader.h>
#include <gdcmSequenceOfFragments.h>
#include <gdcmSequenceOfItems.h>
#include <gdcmTrace.h>

#include <algorithm>
#include <memory>
#include <sstream>

#include "cache/source/dicom/library.h"

namespace brickcache {
namespace {

constexpr int kMaxDepth = 4;

gdcm::Tag pixel_tag() {
  return {0x7fe0, 0x0010};
}

std::string bytes_of(const gdcm::DataElement& element) {
  const gdcm::ByteValue* value = element.GetByteValue();
  return value == nullptr || value->GetLength() == 0 ? ""
                                                     : std::string(value->GetPointer(), value->GetLength());
}

std::string uid_of(const gdcm::DataElement& element) {
  const std::string padded = bytes_of(element);
  return padded.substr(0, padded.find_first_of(std::string_view(" \0", 2)));
}

DicomItem wanted_of(const gdcm::DataSet& set, const WantedTags& wanted, int depth) {
  DicomItem item;
  for (const gdcm::DataElement& element : set.GetDES()) {
    const DicomTag tag = element.GetTag().GetElementTag();
    if (std::ranges::count(wanted.values, tag) > 0) item.values[tag] = bytes_of(element);
    if (depth == kMaxDepth || std::ranges::count(wanted.sequences, tag) == 0 || element.IsEmpty()) continue;
    const gdcm::SmartPointer<gdcm::SequenceOfItems> sequence = element.GetValueAsSQ();
    if (sequence.GetPointer() == nullptr) throw std::runtime_error("a sequence is damaged");
    for (const gdcm::Item& each : sequence->Items)
      item.sequences[tag].push_back(wanted_of(each.GetNestedDataSet(), wanted, depth + 1));
  }
  return item;
}

DicomHeader read_header(std::istream& file, const WantedTags& wanted) {
  // GDCM would go on past the end of a file that is cut short, until an assertion stops the process.
  file.exceptions(file ? std::ios::failbit : std::ios::goodbit);
  gdcm::Reader reader;
  reader.SetStream(file);
  DicomHeader header;
  try {
    header.parsed = file && reader.ReadUpToTag(pixel_tag(), {pixel_tag()});
    header.attributes = wanted_of(reader.GetFile().GetDataSet(), wanted, 0);
    if (file.good()) header.end = static_cast<std::uint64_t>(file.tellg());
  } catch (const std::exception&) {
    header.parsed = false;
  }
  const gdcm::FileMetaInformation& meta = reader.GetFile().GetHeader();
  if (const char* syntax = meta.GetDataSetTransferSyntax().GetString()) header.syntax = syntax;
  if (const gdcm::Tag tag(0x0002, 0x0010); meta.FindDataElement(tag))
    header.syntax = uid_of(meta.GetDataElement(tag));
  if (const gdcm::Tag tag(0x0002, 0x0002); meta.FindDataElement(tag))
    header.kind = uid_of(meta.GetDataElement(tag));
  return header;
}

gdcm::TransferSyntax syntax_of(const std::string& uid) {
  return gdcm::TransferSyntax::GetTSType(uid.c_str());
}

std::unique_ptr<gdcm::ImageCodec> codec_for(const gdcm::TransferSyntax& syntax) {
  if (gdcm::JPEGCodec().CanDecode(syntax)) return std::make_unique<gdcm::JPEGCodec>();
  if (gdcm::JPEGLSCodec().CanDecode(syntax)) return std::make_unique<gdcm::JPEGLSCodec>();
  if (gdcm::JPEG2000Codec().CanDecode(syntax)) return std::make_unique<gdcm::JPEG2000Codec>();
  return nullptr;
}

bool can_decode(const std::string& syntax) {
  return codec_for(syntax_of(syntax)) != nullptr;
}

bool decode(const std::string& uid, const FrameFormat& format, const std::string& in,
            std::span<char> out) try {
  const auto small = [](unsigned number) { return static_cast<unsigned short>(number); };
  const gdcm::PixelFormat pixel(small(format.samples), small(format.bits_allocated),
                                small(format.bits_stored), small(format.bits_stored - 1),
                                format.is_signed ? 1 : 0);
  // GDCM writes as much as the stream holds, whatever room it was given.
  const auto codec = codec_for(syntax_of(uid));
  std::istringstream stream(in);
  gdcm::TransferSyntax found;
  codec->SetPixelFormat(pixel);
  if (!codec->GetHeaderInfo(stream, found) || codec->GetDimensions()[0] != format.columns ||
      codec->GetDimensions()[1] != format.rows ||
      codec->GetPixelFormat().GetPixelSize() != pixel.GetPixelSize() ||
      codec->GetPixelFormat().GetSamplesPerPixel() != format.samples)
    return false;

  gdcm::Fragment fragment;
  fragment.SetByteValue(in.data(), static_cast<std::uint32_t>(in.size()));
  const gdcm::SmartPointer<gdcm::SequenceOfFragments> fragments =
      new gdcm::SequenceOfFragments;  // NOLINT(cppcoreguidelines-owning-memory)
  fragments->AddFragment(fragment);
  gdcm::DataElement element(pixel_tag());
  element.SetValue(*fragments);
  element.SetVLToUndefined();
  gdcm::Image image;
  image.SetNumberOfDimensions(2);
  image.SetColumns(format.columns);
  image.SetRows(format.rows);
  image.SetPixelFormat(pixel);
  image.SetPhotometricInterpretation(
      format.samples == 1 ? gdcm::PhotometricInterpretation::MONOCHROME2
                          : gdcm::PhotometricInterpretation::GetPIType(format.photometric.c_str()));
  image.SetTransferSyntax(syntax_of(uid));
  image.SetDataElement(element);
  return image.GetBufferLength() == out.size() && image.GetBuffer(out.data()) &&
         image.GetPlanarConfiguration() == 0;
} catch (const std::exception&) {
  return false;
}

[[gnu::constructor]] void silence() {
  gdcm::Trace::DebugOff();
  gdcm::Trace::WarningOff();
  gdcm::Trace::ErrorOff();
}

}  // namespace

extern "C" const DicomLibrary kBrickcacheDicomLibrary{BRICKCACHE_VERSION, read_header, can_decode, decode};

}  // namespace brickcache
