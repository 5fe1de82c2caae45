#include "cache/source/dicom/slices.h"

#include <fmt/format.h>

#include <cstring>

#include "cache/source/chunked.h"
#include "cache/source/dicom/pixels.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

/// Scanners put the patient's name into that of a file, and the daemon logs only a message's first line.
std::string with_name_apart(std::string cause, const std::string& path) {
  if (const std::size_t at = cause.find(path); at != std::string::npos)
    cause.replace(at, path.size(), "its file");
  return fmt::format(": {}.\nThe file is {}", cause, path);
}

class DicomSlices final : public Array {
 public:
  DicomSlices(Files& files, std::vector<FrameRef> slices, std::size_t sample, bool real)
      : files_(files), slices_(std::move(slices)), sample_(sample), real_(real) {
    const FrameFormat& format = slices_[0].file->format;
    stored = real ? StoredType{VoxelType::float32} : type_of_frames(format);
    codec = slices_[0].file->deflated ? "deflate" : name_of_syntax(slices_[0].file->syntax);
    const VoxelCoord plane{1, format.rows, format.columns};
    level = {{std::ssize(slices_), plane.y, plane.x},
             plane,
             bytes_in({format.rows, format.columns, format.samples}, stored.width())};
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    return read_chunks({1, level.shape.y, level.shape.x}, tile.box, [&](const VoxelBox& plane) {
      const FrameRef& slice = slices_[static_cast<std::size_t>(plane.lo.z)];
      files_.touch(slice.file->path);
      try {
        paste_pixels(
            plane.shape(), slice.file->format.samples, sample_, [&](Bytes out) { decode(slice, out); }, plane,
            tile);
      } catch (const Error& error) {
        throw Error(error.code() == ErrorCode::not_found ? ErrorCode::unreadable : error.code(),
                    fmt::format("cannot read slice {}{}", plane.lo.z,
                                with_name_apart(error.what(), slice.file->path)));
      }
    });
  }

 private:
  void decode(const FrameRef& slice, Bytes out) {
    if (!pixels_ || &pixels_->file() != slice.file.get())
      pixels_ = std::make_unique<DicomPixels>(slice.file, files_);
    if (!real_) return pixels_->read(slice.index, out);
    Buffer samples(slice.file->format.bytes());
    pixels_->read(slice.index, samples);
    with_voxel_type(type_of_frames(slice.file->format).type,
                    [&, slope = slice->slope, intercept = slice->intercept]<class Sample>(Sample sample) {
                      for (std::size_t i = 0; i < samples.size() / sizeof sample; ++i) {
                        std::memcpy(&sample, &samples[i * sizeof sample], sizeof sample);
                        const auto value =
                            static_cast<float>(static_cast<double>(sample) * slope + intercept);
                        std::memcpy(&out[i * sizeof value], &value, sizeof value);
                      }
                    });
  }

  Files& files_;
  std::vector<FrameRef> slices_;
  std::size_t sample_;
  bool real_;
  std::unique_ptr<DicomPixels> pixels_;
};

}  // namespace

StoredType type_of_frames(const FrameFormat& format) {
  return stored_type(format.is_signed ? 'i' : 'u', format.bits_allocated / 8, false);
}

std::unique_ptr<Array> open_dicom_slices(Files& files, std::vector<FrameRef> slices, std::size_t sample,
                                         bool real) {
  return std::make_unique<DicomSlices>(files, std::move(slices), sample, real);
}

}  // namespace brickcache
