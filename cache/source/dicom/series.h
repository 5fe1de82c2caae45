// How the frames of DICOM files make volumes.
#pragma once

#include "cache/source/dicom/file.h"
#include "proto/volume.h"

namespace brickcache {

struct FrameRef {
  std::shared_ptr<const DicomFile> file;
  std::size_t index = 0;

  const DicomFrame* operator->() const { return &file->frames[index]; }
};

/// Frames of one series that have one format, orientation and contrast.
struct DicomStack {
  std::string name;
  std::vector<FrameRef> frames;
};

/// In the order of their series' numbers, and named by those and the modality.
std::vector<DicomStack> stacks_of(const std::vector<std::shared_ptr<const DicomFile>>& files);

struct DicomVolume {
  /// Throws `ambiguous` unless the frames fill an even grid. With `close_gaps`, their order is enough.
  DicomVolume(std::vector<FrameRef> stack, bool close_gaps);

  /// For one whose time points are a slice each.
  void take_times_as_slices();

  std::vector<std::vector<FrameRef>> times;  ///< The slices of each, ascending along their normal.
  std::optional<Transform> transform;
  double slice_step = 0;  ///< NaN if it is not known.
  std::string note;
};

}  // namespace brickcache
