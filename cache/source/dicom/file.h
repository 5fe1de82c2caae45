// What one DICOM file says of its frames. Nothing here is about the patient.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "cache/source/dicom/library.h"
#include "cache/store/stamp.h"

namespace brickcache {

/// x, y and z in millimeters, to the patient's left, back and head.
using PatientVector = std::array<double, 3>;

double dot(const PatientVector& one, const PatientVector& other);
PatientVector normal_of(const std::array<PatientVector, 2>& directions);

struct DicomFrame {
  std::optional<PatientVector> position;                   ///< Of its first pixel's centre.
  std::optional<std::array<PatientVector, 2>> directions;  ///< Along a row, and down a column.
  std::array<double, 2> pixel_size{};  ///< Between rows, and between columns. NaN if it is not given.
  double slice_step = 0;               ///< As the file claims it, or NaN.
  bool step_is_thickness = false;      ///< It claims no more than that.
  double slope = 1;
  double intercept = 0;

  std::string contrast;   ///< Differs between echoes, stacks, and magnitude and phase.
  double time_point = 0;  ///< Its number, or 0.
  double acquisition = 0;
  std::vector<double> diffusion;  ///< The b-value and the gradient.
  double trigger_time = 0;
  std::vector<double> indices;  ///< Along the dimensions of a multi-frame file.
  double instance = 0;
};

struct DicomFile {
  /// It has no frames if it holds no image, or is damaged. Only its neighbours can tell which.
  static std::shared_ptr<const DicomFile> read(const std::string& path);

  std::string path;
  Stamp stamp = kNoStamp;  ///< From before it was read.
  std::string series;      ///< The UID, which is only compared.
  std::array<std::string, 2>
      kinds;  ///< The UID of its class, from the meta information and from the data set.
  std::string modality;
  std::int64_t series_number = 0;
  std::string syntax;
  bool deflated = false;
  std::uint64_t pixel_offset = 0;
  std::uint32_t pixel_bytes = 0;  ///< As its element says.
  FrameFormat format;
  bool planar = false;
  bool swapped_pairs = false;  ///< Its bytes are stored as big-endian words.
  bool stands_alone = false;   ///< It has many frames, and is no part of a larger set of them.
  bool frames_are_times = false;
  std::string refusal;  ///< Why its pixels cannot be served, if that is so.
  std::vector<DicomFrame> frames;
};

/// With DICOM's signature, or starting as the files from before that did.
bool is_dicom(std::string_view head);

inline constexpr std::size_t kDicomHeadBytes = 132;

}  // namespace brickcache
