// The voxels of one time point and sample of a DICOM volume.
#pragma once

#include "cache/source/dicom/series.h"
#include "cache/source/source.h"

namespace brickcache {

StoredType type_of_frames(const FrameFormat& format);

/// With `real`, it gives the values that the stored ones stand for.
std::unique_ptr<Array> open_dicom_slices(Files& files, std::vector<FrameRef> slices, std::size_t sample,
                                         bool real);

}  // namespace brickcache
