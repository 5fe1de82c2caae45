// A DICOM series, from its folder or from any of its files.
#include <fmt/format.h>

#include <filesystem>

#include "cache/source/dicom/search.h"
#include "cache/source/dicom/slices.h"
#include "cache/source/formats.h"
#include "cache/source/placement.h"
#include "cache/source/slices/folder.h"
#include "util/text.h"

namespace brickcache {
namespace {

Error refusal_of_file(const DicomFile& file) {
  return {file.frames.empty() ? ErrorCode::unreadable : ErrorCode::unsupported,
          fmt::format("cannot read the DICOM file {}: {}", file.path, file.refusal)};
}

/// A file without frames might be the first or the last slice, unless it says that it is of another class or
/// series.
void require_no_lost_slice(const std::vector<SharedFile>& files, const DicomFile& slice) {
  for (const SharedFile& file : files) {
    const auto& [meta, own] = file->kinds;
    const bool same_kind = (meta + own).empty() || (!meta.empty() && meta == slice.kinds[0]) ||
                           (!own.empty() && own == slice.kinds[1]);
    if (file->frames.empty() &&
        (file->series.empty() ? same_kind : file->series == slice.series && (same_kind || own.empty())))
      throw refusal_of_file(*file);
  }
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
    if (!frame.file->refusal.empty()) throw refusal_of_file(*frame.file);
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
  // Images that all claim one position may be slices after all.
  const bool as_slices = lower_case(spec.axes) == "zyx" && format.samples == 1 &&
                         std::min(volume.times.size(), volume.times[0].size()) == 1;
  if (as_slices && volume.times.size() > 1) volume.take_times_as_slices();
  const Axes axes =
      as_slices ? Axes({2, 2, 2}, spec) : separate_volumes(spec, volume.times.size(), format.samples);
  const std::vector<AxisMeaning> meanings{{"t"},
                                          {"c"},
                                          {"z", volume.slice_step, 0, "mm"},
                                          {"y", any->pixel_size[0], 0, "mm"},
                                          {"x", any->pixel_size[1], 0, "mm"}};
  Source source;
  VolumeInfo& info = source.info;
  info.format = "DICOM";
  describe_axes(info, spec, axes, {meanings.begin() + (as_slices ? 2 : 0), meanings.end()});
  if (volume.transform) set_transform(info, *volume.transform, "mm", "LPS");
  if (!real) set_value_scaling(info, any->slope, any->intercept);
  info.note = trimmed(volume.note + " " + note_on_samples(format, real));
  source.add_level(open_dicom_slices(opening.files, std::move(volume.times[spec.time]), spec.channel, real));
  return source;
}

/// `own` is the file that was named, if one was.
Source open_dicom_files(const Opening& opening, const std::vector<SharedFile>& files, const DicomFile* own) {
  std::vector<DicomStack> stacks = stacks_of(files);
  if (stacks.empty())
    throw files.empty() ? Error(ErrorCode::unsupported, "there is no DICOM image in it")
                        : refusal_of_file(*files[0]);
  std::vector<std::string> names(stacks.size());
  std::ranges::transform(stacks, names.begin(), &DicomStack::name);
  opening.found(names);
  const auto has_own = [&](const DicomStack& stack) {
    return std::ranges::any_of(stack.frames, [&](const FrameRef& frame) { return frame.file.get() == own; });
  };
  std::string wanted = opening.spec.array;
  if (wanted.empty() && std::ranges::count_if(stacks, has_own) == 1)
    wanted = std::ranges::find_if(stacks, has_own)->name;
  if (wanted.empty() && stacks.size() > 1) {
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
  DicomStack& chosen = stacks[choose_array(names, wanted)];
  require_no_lost_slice(files, *chosen.frames[0].file);
  Source source = open_stack(opening, std::move(chosen));
  if (own != nullptr && stacks.size() > 1)
    source.info.note =
        trimmed(source.info.note +
                " Other images of its series differ in size, orientation or contrast, and are other arrays.");
  source.info.arrays = names;
  return source;
}

}  // namespace

Source open_dicom_folder(const Opening& opening, const std::vector<std::string>& paths) {
  return open_dicom_files(opening, read_dicom_files(paths), nullptr);
}

Source open_dicom_file(const Opening& opening) {
  const std::string& path = opening.spec.path;
  const std::string folder = std::filesystem::path(path).parent_path();
  if (std::filesystem::path(path).filename() == "DICOMDIR")
    return open_dicom_folder(opening, dicom_among(list_tree(folder)));
  const SharedFile own = read_dicom_files({path})[0];
  if (own->frames.empty() || own->stands_alone) return open_dicom_files(opening, {own}, own.get());
  opening.files.searched_folder = true;
  std::vector<std::string> paths = dicom_among(list_folder(folder));
  if (std::ranges::count(paths, path) == 0) paths.push_back(path);
  std::vector<SharedFile> files = read_dicom_files(std::move(paths));
  std::erase_if(files,
                [&](const SharedFile& file) { return !file->frames.empty() && file->series != own->series; });
  const auto again = std::ranges::find(files, path, [](const SharedFile& file) { return file->path; });
  return open_dicom_files(opening, files, again == files.end() ? nullptr : again->get());
}

}  // namespace brickcache
