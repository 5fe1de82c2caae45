#include "cache/source/dicom/file.h"

#include <fmt/format.h>

#include <cmath>

#include "cache/source/dicom/attributes.h"
#include "cache/source/dicom/pixels.h"
#include "proto/error.h"

namespace brickcache {
namespace {

using namespace dicom;

constexpr std::size_t kMaxDicomFrames = 1 << 20;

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
  frame.step_is_thickness = std::isnan(attributes.number(kSliceStep, NAN));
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
