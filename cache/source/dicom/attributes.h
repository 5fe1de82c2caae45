// All attributes that are taken from a DICOM file, and how their values are found and read.
#pragma once

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "cache/source/dicom/library.h"
#include "proto/error.h"
#include "util/text.h"

namespace brickcache::dicom {

/// An attribute, by its keyword in the standard. `binary` is the letter of Python's struct for one that is
/// not text.
struct Attribute {
  DicomTag tag;
  const char* name;
  char binary = 0;
};

inline constexpr Attribute kImageType{0x00080008, "ImageType"};
inline constexpr Attribute kClassUid{0x00080016, "SOPClassUID"};
inline constexpr Attribute kModality{0x00080060, "Modality"};
inline constexpr Attribute kFrameType{0x00089007, "FrameType"};
inline constexpr Attribute kComplexComponent{0x00089208, "ComplexImageComponent"};
inline constexpr Attribute kThickness{0x00180050, "SliceThickness"};
inline constexpr Attribute kEchoTime{0x00180081, "EchoTime"};
inline constexpr Attribute kEchoNumbers{0x00180086, "EchoNumbers"};
inline constexpr Attribute kSliceStep{0x00180088, "SpacingBetweenSlices"};
inline constexpr Attribute kTriggerTime{0x00181060, "TriggerTime"};
inline constexpr Attribute kEffectiveEchoTime{0x00189082, "EffectiveEchoTime", 'd'};
inline constexpr Attribute kBValue{0x00189087, "DiffusionBValue", 'd'};
inline constexpr Attribute kGradient{0x00189089, "DiffusionGradientOrientation", 'd'};
inline constexpr Attribute kSeriesUid{0x0020000e, "SeriesInstanceUID"};
inline constexpr Attribute kSeriesNumber{0x00200011, "SeriesNumber"};
inline constexpr Attribute kAcquisitionNumber{0x00200012, "AcquisitionNumber"};
inline constexpr Attribute kInstanceNumber{0x00200013, "InstanceNumber"};
inline constexpr Attribute kPosition{0x00200032, "ImagePositionPatient"};
inline constexpr Attribute kOrientation{0x00200037, "ImageOrientationPatient"};
inline constexpr Attribute kTemporalIdentifier{0x00200100, "TemporalPositionIdentifier"};
inline constexpr Attribute kStackId{0x00209056, "StackID"};
inline constexpr Attribute kTemporalIndex{0x00209128, "TemporalPositionIndex", 'I'};
inline constexpr Attribute kCardiacDelay{0x00209153, "NominalCardiacTriggerDelayTime", 'd'};
inline constexpr Attribute kIndices{0x00209157, "DimensionIndexValues", 'I'};
inline constexpr Attribute kConcatenationUid{0x00209161, "ConcatenationUID"};
inline constexpr Attribute kSamples{0x00280002, "SamplesPerPixel", 'H'};
inline constexpr Attribute kPhotometric{0x00280004, "PhotometricInterpretation"};
inline constexpr Attribute kPlanar{0x00280006, "PlanarConfiguration", 'H'};
inline constexpr Attribute kFrameCount{0x00280008, "NumberOfFrames"};
inline constexpr Attribute kFramePointer{0x00280009, "FrameIncrementPointer", 'H'};
inline constexpr Attribute kRows{0x00280010, "Rows", 'H'};
inline constexpr Attribute kColumns{0x00280011, "Columns", 'H'};
inline constexpr Attribute kPixelSpacing{0x00280030, "PixelSpacing"};
inline constexpr Attribute kBitsAllocated{0x00280100, "BitsAllocated", 'H'};
inline constexpr Attribute kBitsStored{0x00280101, "BitsStored", 'H'};
inline constexpr Attribute kHighBit{0x00280102, "HighBit", 'H'};
inline constexpr Attribute kRepresentation{0x00280103, "PixelRepresentation", 'H'};
inline constexpr Attribute kIntercept{0x00281052, "RescaleIntercept"};
inline constexpr Attribute kSlope{0x00281053, "RescaleSlope"};
inline constexpr Attribute kMatrixColumns{0x00480006, "TotalPixelMatrixColumns", 'I'};
inline constexpr Attribute kGridOffsets{0x3004000c, "GridFrameOffsetVector"};
inline constexpr Attribute kDoseScale{0x3004000e, "DoseGridScaling"};

inline constexpr auto kValueTags =
    [](auto... attributes) { return std::array{attributes.tag...}; }(
        kImageType, kClassUid, kEffectiveEchoTime, kBValue, kGradient, kCardiacDelay, kIndices, kModality,
        kFrameType, kComplexComponent, kThickness, kEchoNumbers, kSliceStep, kTriggerTime, kEchoTime,
        kSeriesUid, kSeriesNumber, kAcquisitionNumber, kInstanceNumber, kPosition, kOrientation,
        kTemporalIdentifier, kStackId, kTemporalIndex, kConcatenationUid, kSamples, kPhotometric, kPlanar,
        kFrameCount, kFramePointer, kRows, kColumns, kPixelSpacing, kBitsAllocated, kBitsStored, kHighBit,
        kRepresentation, kIntercept, kSlope, kMatrixColumns, kGridOffsets, kDoseScale);

inline constexpr DicomTag kSharedGroups = 0x52009229;
inline constexpr DicomTag kPerFrameGroups = 0x52009230;
inline constexpr DicomTag kDetectors = 0x00540022;
inline constexpr DicomTag kModalityTable = 0x00283000;

// Those, and the functional groups: gradient direction, MR echo, diffusion, cardiac synchronisation, MR frame
// type, frame content, plane position and orientation, pixel measures, and the transformation of values.
inline constexpr std::array<DicomTag, 14> kSequenceTags{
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

}  // namespace brickcache::dicom
