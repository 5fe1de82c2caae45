// A DICOM series, from its folder or from any of its files.
#include <fmt/format.h>

#include <cstring>
#include <filesystem>

#include "cache/source/chunked.h"
#include "cache/source/dicom/pixels.h"
#include "cache/source/dicom/series.h"
#include "cache/source/formats.h"
#include "cache/source/placement.h"
#include "cache/source/slices/folder.h"
#include "util/os/thread_team.h"
#include "util/text.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

using SharedFile = std::shared_ptr<const DicomFile>;

StoredType type_of_frames(const FrameFormat& format) {
  return stored_type(format.is_signed ? 'i' : 'u', format.bits_allocated / 8, false);
}

class DicomSlices final : public Array {
 public:
  /// With `real`, it gives the values that the stored ones stand for.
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
        throw Error(
            error.code() == ErrorCode::not_found ? ErrorCode::unreadable : error.code(),
            fmt::format("cannot read slice {} in {}: {}", plane.lo.z, slice.file->path, error.what()));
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

/// A file that cannot be read might be the first or the last slice, so it is an error.
std::vector<SharedFile> read_dicom_files(std::vector<std::string> paths) {
  constexpr std::size_t kFilesInTask = 16;
  std::ranges::sort(paths);
  std::vector<SharedFile> files(paths.size());
  dicom_library();
  ThreadTeam().run((paths.size() + kFilesInTask - 1) / kFilesInTask,
                   [&](std::size_t task) {
                     for (std::size_t i = task * kFilesInTask;
                          i < std::min((task + 1) * kFilesInTask, paths.size()); ++i)
                       files[i] = DicomFile::read(paths[i]);
                   },
                   [] {});
  std::erase(files, nullptr);
  return files;
}

std::string note_on_samples(const FrameFormat& format, bool real) {
  if (real) return "Its slices differ in their scale or type, so the voxels are real values.";
  if (format.photometric == "MONOCHROME1") return "Its lowest values are meant to be white.";
  if (format.photometric == "PALETTE COLOR") return "Its voxels are the numbers of colours in a palette.";
  return format.samples > 1 && format.photometric.starts_with("YBR_FULL") ? "Its channels are Y, Cb and Cr."
                                                                          : "";
}

Source open_stack(const Opening& opening, DicomStack stack) {
  const FrameRef any = stack.frames[0];
  const FrameFormat& format = any.file->format;
  bool real = false;
  for (const FrameRef& frame : stack.frames) {
    if (!frame.file->refusal.empty())
      throw Error(ErrorCode::unsupported,
                  fmt::format("cannot serve the DICOM file {}: {}", frame.file->path, frame.file->refusal));
    real = real || frame->slope != any->slope || frame->intercept != any->intercept ||
           type_of_frames(frame.file->format) != type_of_frames(format);
  }
  for (const DicomFile* last = nullptr; const FrameRef& frame : stack.frames) {
    if (std::exchange(last, frame.file.get()) == frame.file.get()) continue;
    opening.files.add_part(frame.file->path);
    if (stamp_of_file(frame.file->path) != frame.file->stamp) throw_changed();
  }
  VolumeSpec spec = opening.spec;
  spec.array = stack.name;
  DicomVolume volume(std::move(stack.frames), spec.close_gaps);
  const Axes axes = separate_volumes(spec, volume.times.size(), format.samples);
  Source source;
  VolumeInfo& info = source.info;
  info.format = "DICOM";
  describe_axes(info, spec, axes,
                {{"t"},
                 {"c"},
                 {"z", volume.slice_step, 0, "mm"},
                 {"y", any->pixel_size[0], 0, "mm"},
                 {"x", any->pixel_size[1], 0, "mm"}});
  if (volume.transform) set_transform(info, *volume.transform, "mm", "LPS");
  if (!real) set_value_scaling(info, any->slope, any->intercept);
  info.note = trimmed(volume.note + " " + note_on_samples(format, real));
  source.add_level(
      std::make_unique<DicomSlices>(opening.files, std::move(volume.times[spec.time]), spec.channel, real));
  return source;
}

/// `own` is the file that was named, if one was. Only its stacks are on offer then.
Source open_dicom_files(const Opening& opening, const std::vector<SharedFile>& files, const DicomFile* own) {
  if (files.empty()) throw Error(ErrorCode::unsupported, "it is DICOM, but holds no image");
  std::vector<DicomStack> stacks = stacks_of(files);
  std::erase_if(stacks, [&](const DicomStack& stack) {
    return own != nullptr &&
           std::ranges::none_of(stack.frames, [&](const FrameRef& frame) { return frame.file.get() == own; });
  });
  std::vector<std::string> names(stacks.size());
  std::ranges::transform(stacks, names.begin(), &DicomStack::name);
  opening.found(names);
  if (opening.spec.array.empty() && stacks.size() > 1) {
    std::string listing;
    for (const DicomStack& stack : std::span(stacks).first(std::min<std::size_t>(stacks.size(), 40))) {
      const FrameFormat& format = stack.frames[0].file->format;
      listing +=
          fmt::format("\n  {}  ({} x {} x {})", stack.name, stack.frames.size(), format.rows, format.columns);
    }
    throw Error(ErrorCode::ambiguous,
                fmt::format("it has {} DICOM series or stacks, so choose one with --array:{}", stacks.size(),
                            listing));
  }
  Source source = open_stack(opening, std::move(stacks[choose_array(names, opening.spec.array)]));
  source.info.arrays = names;
  return source;
}

}  // namespace

std::vector<std::string> dicom_among(std::vector<std::string> paths) {
  std::erase_if(paths, [](const std::string& path) {
    const std::string ending = lower_case(std::filesystem::path(path).extension().string());
    if (std::error_code broken; std::filesystem::is_directory(path, broken)) return true;
    // These are taken at their word, so that one that is empty or lost is missed.
    if (ending == ".dcm" || ending == ".ima") return false;
    if (std::error_code broken; !std::filesystem::is_regular_file(path, broken)) return true;
    return !is_dicom(read_head(path, kDicomHeadBytes));
  });
  return paths;
}

Source open_dicom_folder(const Opening& opening, const std::vector<std::string>& paths) {
  return open_dicom_files(opening, read_dicom_files(paths), nullptr);
}

Source open_dicom_file(const Opening& opening) {
  const std::string& path = opening.spec.path;
  const std::string folder = std::filesystem::path(path).parent_path();
  if (std::filesystem::path(path).filename() == "DICOMDIR")
    return open_dicom_folder(opening, dicom_among(list_tree(folder)));
  const SharedFile own = DicomFile::read(path);
  if (!own || own->stands_alone)
    return open_dicom_files(opening, own ? std::vector{own} : std::vector<SharedFile>(), own.get());
  opening.files.searched_folder = true;
  std::vector<std::string> others = list_folder(folder);
  std::erase_if(others, [&](const std::string& other) {
    std::error_code lost;
    return std::filesystem::equivalent(other, path, lost);
  });
  std::vector<SharedFile> files = read_dicom_files(dicom_among(std::move(others)));
  std::erase_if(files, [&](const SharedFile& file) { return file->series != own->series; });
  files.insert(
      std::ranges::lower_bound(files, own->path, {}, [](const SharedFile& file) { return file->path; }), own);
  return open_dicom_files(opening, files, own.get());
}

}  // namespace brickcache
