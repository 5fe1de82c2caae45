#include "cache/source/dicom/file.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "cache/source/dicom/pixels.h"
#include "proto/error.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxDicomFrames = 1 << 20;

/// An attribute, by its keyword in the standard. `binary` is the letter of Python's struct for one that is
/// not text.
struct Attribute {
  DicomTag tag;
  const char* name;
  char binary = 0;
};

constexpr Attribute kImageType{0x00080008, "ImageType"};
constexpr Attribute kClassUid{0x00080016, "SOPClassUID"};
constexpr Attribute kModality{0x00080060, "Modality"};
constexpr Attribute kFrameType{0x00089007, "FrameType"};
constexpr Attribute kComplexComponent{0x00089208, "ComplexImageComponent"};
constexpr Attribute kThickness{0x00180050, "SliceThickness"};
constexpr Attribute kEchoTime{0x00180081, "EchoTime"};
constexpr Attribute kEchoNumbers{0x00180086, "EchoNumbers"};
constexpr Attribute kSliceStep{0x00180088, "SpacingBetweenSlices"};
constexpr Attribute kTriggerTime{0x00181060, "TriggerTime"};
constexpr Attribute kEffectiveEchoTime{0x00189082, "EffectiveEchoTime", 'd'};
constexpr Attribute kBValue{0x00189087, "DiffusionBValue", 'd'};
constexpr Attribute kGradient{0x00189089, "DiffusionGradientOrientation", 'd'};
constexpr Attribute kSeriesUid{0x0020000e, "SeriesInstanceUID"};
constexpr Attribute kSeriesNumber{0x00200011, "SeriesNumber"};
constexpr Attribute kAcquisitionNumber{0x00200012, "AcquisitionNumber"};
constexpr Attribute kInstanceNumber{0x00200013, "InstanceNumber"};
constexpr Attribute kPosition{0x00200032, "ImagePositionPatient"};
constexpr Attribute kOrientation{0x00200037, "ImageOrientationPatient"};
constexpr Attribute kTemporalIdentifier{0x00200100, "TemporalPositionIdentifier"};
constexpr Attribute kStackId{0x00209056, "StackID"};
constexpr Attribute kTemporalIndex{0x00209128, "TemporalPositionIndex", 'I'};
constexpr Attribute kCardiacDelay{0x00209153, "NominalCardiacTriggerDelayTime", 'd'};
constexpr Attribute kIndices{0x00209157, "DimensionIndexValues", 'I'};
constexpr Attribute kConcatenationUid{0x00209161, "ConcatenationUID"};
constexpr Attribute kSamples{0x00280002, "SamplesPerPixel", 'H'};
constexpr Attribute kPhotometric{0x00280004, "PhotometricInterpretation"};
constexpr Attribute kPlanar{0x00280006, "PlanarConfiguration", 'H'};
constexpr Attribute kFrameCount{0x00280008, "NumberOfFrames"};
constexpr Attribute kFramePointer{0x00280009, "FrameIncrementPointer", 'H'};
constexpr Attribute kRows{0x00280010, "Rows", 'H'};
constexpr Attribute kColumns{0x00280011, "Columns", 'H'};
constexpr Attribute kPixelSpacing{0x00280030, "PixelSpacing"};
constexpr Attribute kBitsAllocated{0x00280100, "BitsAllocated", 'H'};
constexpr Attribute kBitsStored{0x00280101, "BitsStored", 'H'};
constexpr Attribute kHighBit{0x00280102, "HighBit", 'H'};
constexpr Attribute kRepresentation{0x00280103, "PixelRepresentation", 'H'};
constexpr Attribute kIntercept{0x00281052, "RescaleIntercept"};
constexpr Attribute kSlope{0x00281053, "RescaleSlope"};
constexpr Attribute kMatrixColumns{0x00480006, "TotalPixelMatrixColumns", 'I'};
constexpr Attribute kGridOffsets{0x3004000c, "GridFrameOffsetVector"};
constexpr Attribute kDoseScale{0x3004000e, "DoseGridScaling"};

constexpr auto kValueTags =
    [](auto... attributes) { return std::array{attributes.tag...}; }(
        kImageType, kClassUid, kEffectiveEchoTime, kBValue, kGradient, kCardiacDelay, kIndices, kModality,
        kFrameType, kComplexComponent, kThickness, kEchoNumbers, kSliceStep, kTriggerTime, kEchoTime,
        kSeriesUid, kSeriesNumber, kAcquisitionNumber, kInstanceNumber, kPosition, kOrientation,
        kTemporalIdentifier, kStackId, kTemporalIndex, kConcatenationUid, kSamples, kPhotometric, kPlanar,
        kFrameCount, kFramePointer, kRows, kColumns, kPixelSpacing, kBitsAllocated, kBitsStored, kHighBit,
        kRepresentation, kIntercept, kSlope, kMatrixColumns, kGridOffsets, kDoseScale);

constexpr DicomTag kSharedGroups = 0x52009229;
constexpr DicomTag kPerFrameGroups = 0x52009230;
constexpr DicomTag kDetectors = 0x00540022;
constexpr DicomTag kModalityTable = 0x00283000;

// Those, and the functional groups: gradient direction, MR echo, diffusion, cardiac synchronisation, MR frame
// type, frame content, plane position and orientation, pixel measures, and the transformation of values.
constexpr std::array<DicomTag, 14> kSequenceTags{
    kSharedGroups, kPerFrameGroups, kDetectors, kModalityTable, 0x00189076, 0x00189114, 0x00189117,
    0x00189118,    0x00189226,      0x00209111, 0x00209113,     0x00209116, 0x00289110, 0x00289145};

/// A file's attributes as they hold for one frame: its own functional groups first, then the shared ones,
/// then the file's.
class Attributes {
 public:
  Attributes(const DicomItem& top, std::size_t frame) {
    for (const auto& [tag, index] :
         {std::pair(kPerFrameGroups, frame), std::pair(kSharedGroups, std::size_t{0})}) {
      if (const DicomItem* groups = item_of(top, tag, index)) add_groups(*groups);
    }
    places_.push_back(&top);
    // Nuclear medicine places its first slice there.
    if (const DicomItem* detector = item_of(top, kDetectors, 0)) places_.push_back(detector);
  }

  static const DicomItem* item_of(const DicomItem& parent, DicomTag sequence, std::size_t index) {
    const auto found = parent.sequences.find(sequence);
    return found != parent.sequences.end() && index < found->second.size() ? &found->second[index] : nullptr;
  }

  std::string text(const Attribute& attribute) const {
    const std::string_view value = bytes(attribute);
    return std::string(trimmed(value.substr(0, value.find('\0'))));
  }

  /// No message quotes a value, since a damaged length may have made another's part of it.
  std::vector<double> numbers(const Attribute& attribute) const {
    if (attribute.binary == 'H') return binary_numbers<std::uint16_t>(attribute);
    if (attribute.binary == 'I') return binary_numbers<std::uint32_t>(attribute);
    if (attribute.binary == 'd') return binary_numbers<double>(attribute);
    std::vector<double> found;
    for (const std::string& word : words_of(text(attribute), "\\ ")) {
      const std::string_view digits = std::string_view(word).substr(word.starts_with('+') ? 1 : 0);
      const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), found.emplace_back());
      if (failure != std::errc() || end != digits.end() || !(std::abs(found.back()) < 1e100))
        throw Error(ErrorCode::unreadable, fmt::format("its {} is not made of numbers", attribute.name));
    }
    return found;
  }

  /// So many, or none.
  std::vector<double> numbers(const Attribute& attribute, std::size_t count) const {
    std::vector<double> found = numbers(attribute);
    if (!found.empty() && found.size() != count)
      throw Error(ErrorCode::unreadable,
                  fmt::format("its {} has {} numbers, not {}", attribute.name, found.size(), count));
    return found;
  }

  double number(const Attribute& attribute, double absent) const {
    const std::vector<double> found = numbers(attribute);
    return found.empty() ? absent : found[0];
  }

  unsigned small(const Attribute& attribute, unsigned absent) const {
    return static_cast<unsigned>(number(attribute, absent));
  }

 private:
  void add_groups(const DicomItem& parent) {
    for (const auto& [tag, items] : parent.sequences) {
      places_.push_back(items.data());
      add_groups(items[0]);
    }
  }

  std::string_view bytes(const Attribute& attribute) const {
    for (const DicomItem* place : places_) {
      if (const auto found = place->values.find(attribute.tag);
          found != place->values.end() && !found->second.empty())
        return found->second;
    }
    return {};
  }

  template <class Number>
  std::vector<double> binary_numbers(const Attribute& attribute) const {
    const std::string_view value = bytes(attribute);
    std::vector<Number> found(value.size() / sizeof(Number));
    value.copy(reinterpret_cast<char*>(found.data()), found.size() * sizeof(Number));
    std::erase_if(found, [](Number number) { return !std::isfinite(number); });
    return {found.begin(), found.end()};
  }

  std::vector<const DicomItem*> places_;
};

DicomFrame frame_of(const Attributes& attributes) {
  DicomFrame frame;
  if (const auto at = attributes.numbers(kPosition, 3); !at.empty()) frame.position = {at[0], at[1], at[2]};
  if (const auto cosines = attributes.numbers(kOrientation, 6); !cosines.empty()) {
    const std::array<PatientVector, 2> directions{
        {{cosines[0], cosines[1], cosines[2]}, {cosines[3], cosines[4], cosines[5]}}};
    const PatientVector normal = normal_of(directions);
    if (std::abs(dot(normal, normal) - 1) < 0.1) frame.directions = directions;
  }
  const std::vector<double> size = attributes.numbers(kPixelSpacing);
  frame.pixel_size = size.empty() ? std::array<double, 2>{NAN, NAN} : std::array{size.front(), size.back()};
  frame.slice_step = attributes.number(kSliceStep, attributes.number(kThickness, NAN));
  frame.slope = attributes.number(kDoseScale, attributes.number(kSlope, 1));
  if (frame.slope == 0) frame.slope = 1;
  frame.intercept = attributes.number(kIntercept, 0);
  frame.contrast = fmt::format("{:012.3f} {:012.3f} {:>16} {} {} {}", attributes.number(kEchoNumbers, 0),
                               attributes.number(kEffectiveEchoTime, attributes.number(kEchoTime, 0)),
                               attributes.text(kStackId), attributes.text(kImageType),
                               attributes.text(kFrameType), attributes.text(kComplexComponent));
  frame.time_point = attributes.number(kTemporalIndex, attributes.number(kTemporalIdentifier, 0));
  frame.acquisition = attributes.number(kAcquisitionNumber, 0);
  frame.diffusion = attributes.numbers(kGradient);
  frame.diffusion.insert(frame.diffusion.begin(), attributes.number(kBValue, 0));
  // Without a b-value, the gradient means nothing.
  if (frame.diffusion[0] == 0) frame.diffusion.clear();
  frame.trigger_time = attributes.number(kCardiacDelay, attributes.number(kTriggerTime, 0));
  frame.indices = attributes.numbers(kIndices);
  frame.instance = attributes.number(kInstanceNumber, 0);
  return frame;
}

/// Doses and nuclear medicine give one position, and how far the other frames lie from that along the normal.
void spread_frames(DicomFile& file, const Attributes& top) {
  const std::vector<double> offsets = top.numbers(kGridOffsets, file.frames.size());
  const double step = top.number(kSliceStep, NAN);
  for (std::size_t i = 0; i < file.frames.size(); ++i) {
    DicomFrame& frame = file.frames[i];
    const double distance = offsets.empty() ? static_cast<double>(i) * step : offsets[i] - offsets[0];
    if (!frame.directions || std::isnan(distance)) frame.position.reset();
    if (!frame.position || !frame.directions) continue;
    for (std::size_t axis = 0; axis < 3; ++axis)
      (*frame.position)[axis] += distance * normal_of(*frame.directions)[axis];
  }
}

std::string refusal_of(const DicomFile& file, const DicomItem& item, const Attributes& top) {
  const FrameFormat& format = file.format;
  if (file.frames.size() > 1 && top.number(kMatrixColumns, 0) > 0)
    return "it is the tiles of a slide: bioformats2raw converts that to OME-Zarr";
  if (top.text(kImageType).find("MOSAIC") != std::string::npos)
    return "it is a Siemens mosaic: dcm2niix converts that to NIfTI";
  if (file.modality == "SEG")
    return "it is a DICOM segmentation: dcmqi's segimage2itkimage converts that to NRRD";
  if (format.bits_allocated != 8 && format.bits_allocated != 16 && format.bits_allocated != 32)
    return fmt::format("pixels of {} bits are not supported: gdcmconv --raw may widen them",
                       format.bits_allocated);
  if (format.bits_stored == 0 || format.bits_stored > format.bits_allocated ||
      top.small(kHighBit, format.bits_stored - 1) != format.bits_stored - 1)
    return "its BitsStored and HighBit leave in doubt which bits are the pixel's";
  if (format.rows == 0 || format.columns == 0 || (format.samples != 1 && format.samples != 3))
    return "its rows, columns or samples are impossible";
  if (item.sequences.contains(kModalityTable))
    return "its values go through a table: dcm2niix converts it to NIfTI";
  if (file.frames.size() > 1 && top.numbers(kFramePointer).size() > 2)
    return "its frames count several things at once, such as detectors and angles: XMedCon takes them apart";
  return refusal_of_syntax(file.syntax, format);
}

void describe_file(DicomFile& file, const DicomItem& item, std::uint64_t file_bytes) {
  const Attributes top(item, 0);
  file.modality = top.text(kModality);
  // It is shown, so it must be one of the standard's short codes.
  if (file.modality.size() > 8 ||
      !std::ranges::all_of(file.modality, [](char letter) { return letter >= 'A' && letter <= 'Z'; }))
    file.modality.clear();
  file.series_number = static_cast<std::int64_t>(std::clamp(top.number(kSeriesNumber, 0), -1e12, 1e12));
  const unsigned bits = top.small(kBitsAllocated, 0);
  file.format = {top.small(kRows, 0),          top.small(kColumns, 0),
                 top.small(kSamples, 1),       bits,
                 top.small(kBitsStored, bits), top.small(kRepresentation, 0) != 0,
                 top.text(kPhotometric)};
  file.planar = top.small(kPlanar, 0) != 0;
  const double count = std::max(top.number(kFrameCount, 1), 1.0);
  if (count > kMaxDicomFrames)
    throw Error(ErrorCode::over_limit, fmt::format("it has more than {} frames", kMaxDicomFrames));
  // Each takes at least the header of a fragment, if it is compressed.
  const double frame_bytes =
      file.pixel_bytes == UINT32_MAX ? 32 : std::max(static_cast<double>(file.format.bytes()), 32.0);
  if (count > 1 && count * frame_bytes > 4 * static_cast<double>(file_bytes))
    throw Error(ErrorCode::unreadable, fmt::format("it is truncated, or too short for {} frames", count));
  // It points to FrameTime, or to FrameTimeVector.
  const std::vector<double> pointer = top.numbers(kFramePointer);
  file.frames_are_times = count > 1 && pointer.size() == 2 && pointer[0] == 0x0018 &&
                          (pointer[1] == 0x1063 || pointer[1] == 0x1065) && file.modality != "MR" &&
                          file.modality != "CT";
  file.frames.resize(static_cast<std::size_t>(count));
  const auto groups = item.sequences.find(kPerFrameGroups);
  if (groups == item.sequences.end()) {
    std::ranges::fill(file.frames, frame_of(top));
    if (count > 1 && !file.frames_are_times) spread_frames(file, top);
  } else if (groups->second.size() != file.frames.size()) {
    throw Error(ErrorCode::unreadable,
                fmt::format("it has {} frames, and describes {}", count, groups->second.size()));
  } else {
    for (std::size_t i = 0; i < file.frames.size(); ++i) file.frames[i] = frame_of(Attributes(item, i));
  }
  file.stands_alone = count > 1 && top.text(kConcatenationUid).empty();
  file.refusal = refusal_of(file, item, top);
}

}  // namespace

double dot(const PatientVector& one, const PatientVector& other) {
  return one[0] * other[0] + one[1] * other[1] + one[2] * other[2];
}

PatientVector normal_of(const std::array<PatientVector, 2>& directions) {
  const auto& [row, column] = directions;
  return {row[1] * column[2] - row[2] * column[1], row[2] * column[0] - row[0] * column[2],
          row[0] * column[1] - row[1] * column[0]};
}

bool is_dicom(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.size() < kDicomHeadBytes) return false;
  // One of the first elements of group 2 or 8, and a type or a short length.
  const bool typed = head[4] >= 'A' && head[4] <= 'Z' && head[5] >= 'A' && head[5] <= 'Z';
  return head.substr(128, 4) == "DICM" || ((head.starts_with("\x08\0"sv) || head.starts_with("\x02\0"sv)) &&
                                           head[3] == 0 && static_cast<unsigned char>(head[2]) <= 0x16 &&
                                           (typed || (head[4] != 0 && head.substr(5, 3) == "\0\0\0"sv)));
}

std::shared_ptr<const DicomFile> DicomFile::read(const std::string& path) {
  const auto file = std::make_shared<DicomFile>();
  file->path = path;
  try {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) throw_errno("cannot open it", ErrorCode::unreadable);
    wait_out_tick(status);
    file->stamp = stamp_of(status);
    const DicomBytes bytes(path);
    file->deflated = bytes.was_deflated();
    const DicomHeader header = dicom_library().read_header(*bytes.stream(), {kValueTags, kSequenceTags});
    const Attributes top(header.attributes, 0);
    file->series = top.text(kSeriesUid);
    file->kinds = {header.kind, top.text(kClassUid)};
    file->syntax = header.syntax;
    file->pixel_offset = header.end;
    if (header.parsed && find_pixels(*file, bytes)) {
      describe_file(*file, header.attributes, bytes.size());
    } else if (header.syntax.starts_with("1.") && !is_known_syntax(header.syntax)) {
      file->refusal = refusal_of_syntax(header.syntax, {});
    } else {
      file->refusal = bytes.size() == 0
                          ? "it is empty"
                          : "it holds no image, or one of floating-point pixels, or is damaged or truncated";
    }
  } catch (const Error& error) {
    file->frames.clear();
    file->refusal = error.what();
  }
  return file;
}

}  // namespace brickcache
