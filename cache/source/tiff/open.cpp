// Finds which program's layout a TIFF file has, or a folder of them.
#include <fmt/format.h>

#include <filesystem>

#include "cache/source/formats.h"
#include "cache/source/slices/folder.h"
#include "cache/source/tiff/layouts.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// A slice may have kept the description of the stack that it was cut from.
bool is_run(const TiffFile& file, std::uint64_t planes) {
  const PageFormat page = file.format();
  const double plane_bytes = static_cast<double>(page.height) * static_cast<double>(page.width) *
                             static_cast<double>(page.samples * page.stored.width());
  return planes > 1 && file.raw_offset() &&
         static_cast<double>(open_bytes(file.path())->size() - *file.raw_offset()) >=
             plane_bytes * static_cast<double>(planes);
}

void require_slice(const TiffFile& file) {
  const std::string description = file.description();
  TiffStack stack = stack_like(file, 1);
  if (is_run(file, is_imagej(description) ? measure_as_imagej(stack, file, description) : noted_planes(file)))
    throw Error(ErrorCode::unsupported,
                file.path() + " is a stack, so it is no slice: open that file itself");
}

}  // namespace

bool wants_pages_as_slices(const VolumeSpec& spec, const TiffFile& file) {
  return lower_case(spec.axes) == (file.format().samples > 1 ? "zcyx" : "zyx");
}

Error doubt_about_pages(ErrorCode code, const std::string& doubt, const TiffFile& file) {
  return {code, fmt::format("{}. --axes {} takes its pages as slices", doubt,
                            file.format().samples > 1 ? "zcyx" : "zyx")};
}

Source open_tiff(const Opening& opening) {
  TiffFile file(opening.spec.path);
  const std::string description = file.description();
  if (is_ome(description)) return open_ome_tiff(opening, description);
  const TiffTags tags(file.path(), file.present_page());
  for (const std::string& text : tags.texts(kDescriptionTag)) {
    if (is_imagej(text)) return open_imagej_tiff(opening, file, text);
  }
  if (auto source = open_noted_tiff(opening, file)) return std::move(*source);
  refuse_array_name(opening.spec);
  file.go_to(file.pages()[0]);
  if (!wants_pages_as_slices(opening.spec, file)) {
    if (auto stack = scanimage_stack(file, tags)) return open_tiff_stack(opening, std::move(*stack));
    if (auto stack = lsm_stack(file, tags)) return open_tiff_stack(opening, std::move(*stack));
    refuse_vendor_layouts(file, tags);
  }
  return open_tiff_stack(opening, stack_like(file, file.pages().size()));
}

Source open_tiff_slices(const Opening& opening, const std::vector<std::string>& paths) {
  opening.files.add_part(paths[0]);
  const TiffFile first(paths[0]);
  const std::string description = first.description();
  // Where the files name each other, they say themselves what they are.
  if (is_ome(description) && paths.size() > 1 &&
      (description.find(std::filesystem::path(paths[1]).filename()) != std::string::npos ||
       stamp_of_file(ome_metadata_file(paths[0], description)) != kAbsent)) {
    VolumeSpec spec = opening.spec;
    spec.path = paths[0];
    return open_source({spec, opening.files, opening.scratch, opening.found});
  }
  refuse_array_name(opening.spec);
  if (!opening.spec.close_gaps) require_even_numbers(paths);
  TiffStack stack = stack_like(first, paths.size());
  if (is_imagej(description)) measure_as_imagej(stack, first, description);
  stack.check = require_slice;
  stack.format = "TIFF slices";
  stack.plane = [&](std::uint64_t index) { return TiffPlane{paths[index], TiffPlane::kOnlyPage}; };
  return open_tiff_stack(opening, std::move(stack));
}

}  // namespace brickcache
