// Which pages make the volume: in a plain stack, an ImageJ hyperstack, tifffile's own layout, or a folder of
// slices.
#include <fmt/format.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/raw_array.h"
#include "cache/source/slice_folder.h"
#include "cache/source/tiff_stack.h"

namespace brickcache {
namespace {

using ImagejFields = std::map<std::string, std::string>;

ImagejFields imagej_fields(const std::string& description) {
  ImagejFields fields;
  if (!lower_case(description.substr(0, 7)).starts_with("imagej=")) return fields;
  for (const std::string& line : words_of(description, "\r\n")) {
    const std::size_t equals = line.find('=');
    if (equals != std::string::npos)
      fields[lower_case(trimmed(line.substr(0, equals)))] = trimmed(line.substr(equals + 1));
  }
  return fields;
}

/// A stack of so many slices, with the sizes that the file's first page gives.
TiffStack stack_like(const TiffFile& file, std::uint64_t slices) {
  ImagejFields imagej = imagej_fields(file.description());
  const std::string unit = imagej.contains("unit") ? imagej["unit"] : file.pixel_unit();
  auto [y, x] = file.pixel_size();
  // What a program writes that knows of no size.
  if (!imagej.contains("unit") && x == y && (unit == "inch" || (unit.empty() && x == 1))) x = y = NAN;
  // ImageJ leaves out a spacing of 1.
  const double z = imagej.contains("spacing") ? number_in(imagej["spacing"], "spacing")
                   : imagej.contains("slices") && imagej.contains("unit") ? 1
                                                                          : NAN;
  const auto unit_of = [&](const char* key) { return imagej.contains(key) ? imagej[key] : unit; };
  return {"TIFF",
          {slices},
          {{"z", std::abs(z), 0, unit_of("zunit")}},
          {{{"y", y, 0, unit_of("yunit")}, {"x", x, 0, unit}}},
          {}};
}

/// Channels are fastest, then slices, then frames.
void arrange_as_imagej(TiffStack& stack, ImagejFields& fields, std::uint64_t images) {
  const auto count = [&](const char* name) {
    return fields.contains(name) ? size_in(fields[name], name) : 1;
  };
  stack.format = "ImageJ TIFF";
  if (count("frames") * count("channels") == 1 && !fields.contains("slices")) return;
  stack.shape = {count("slices")};
  if (count("channels") > 1) {
    stack.shape.push_back(count("channels"));
    stack.axes.push_back({"c"});
  }
  if (count("frames") > 1) {
    stack.shape.insert(stack.shape.begin(), count("frames"));
    stack.axes.insert(stack.axes.begin(), {"t"});
  }
  if (bytes_in(stack.shape, 1) != images)
    throw Error(ErrorCode::unreadable, fmt::format("its description gives {} planes, but it has {}",
                                                   stored_shape_text(stack.shape), images));
}

/// tifffile notes the array's shape, and perhaps its axes. It is followed where it agrees with the pages.
void arrange_as_noted(TiffStack& stack, const std::string& description, const PageFormat& page) {
  const auto note = nlohmann::json::parse(description, nullptr, false);
  if (!note.is_object() || !note.contains("shape") || !note["shape"].is_array() ||
      !std::ranges::all_of(note["shape"], &nlohmann::json::is_number_unsigned))
    return;
  StoredIndex shape = note["shape"];
  const std::string letters =
      note.contains("axes") && note["axes"].is_string() ? lower_case(note["axes"].get<std::string>()) : "";
  const std::size_t rank = shape.size();
  if (rank < 3 || std::ranges::count(shape, 0U) > 0) return;
  for (std::uint64_t left = bytes_in(
           {static_cast<std::uint64_t>(page.height), static_cast<std::uint64_t>(page.width)}, page.samples);
       left > 1 && !shape.empty(); shape.pop_back())
    left /= shape.back();
  // "Truncated" is its word for one page with the other planes after it.
  if (shape.empty() ||
      (bytes_in(shape, 1) != stack.shape[0] && note.value("truncated", nlohmann::json()) != true))
    return;
  stack.shape = shape;
  stack.axes.assign(shape.size(), {"", stack.axes[0].step, 0, stack.axes[0].unit});
  for (std::size_t i = 0; i < shape.size() && letters.size() == rank; ++i)
    stack.axes[i].name = letters.substr(i, 1);
}

bool is_ome(const std::string& description) {
  return trimmed(without_bom(description)).starts_with('<') &&
         (description.find("<OME") != std::string::npos || description.find(":OME") != std::string::npos);
}

}  // namespace

Source open_tiff(const Opening& opening) {
  const std::string& path = opening.spec.path;
  TiffFile file(path);
  const std::string description = file.description();
  const PageFormat page = file.format();
  if (is_ome(description)) return open_ome_tiff(opening, description, page.samples);
  refuse_array_name(opening.spec);
  ImagejFields imagej = imagej_fields(description);
  TiffStack stack = stack_like(file, 1);
  const auto raw_offset = file.raw_offset();
  const std::uint64_t pages = file.pages().size();
  stack.shape = {imagej.contains("images") ? size_in(imagej["images"], "number of images") : pages};
  if (imagej.empty()) {
    arrange_as_noted(stack, description, page);
  } else {
    arrange_as_imagej(stack, imagej, stack.shape[0]);
  }
  stack.plane = [&](std::uint64_t index) { return TiffPlane{path, index}; };
  const std::uint64_t planes = bytes_in(stack.shape, 1);
  const auto calibrated = [&](Source source) {
    // A straight line, which is how ImageJ keeps signed 16-bit voxels.
    if (imagej["cf"] == "0")
      set_value_scaling(source.info, number_in(imagej["c1"], "c1"), number_in(imagej["c0"], "c0"));
    return source;
  };
  if (planes == pages) return calibrated(open_tiff_stack(opening, std::move(stack)));
  if (!raw_offset || pages > 1)
    throw Error(ErrorCode::unreadable,
                fmt::format("its description gives {} planes, but it has {} pages", planes, pages));

  // Past 4 GiB, ImageJ writes one page, and the other planes straight after it.
  RawLayout layout{stack.shape, page.stored, stack.axes, {{path, static_cast<std::int64_t>(*raw_offset)}}};
  layout.stored.big_endian = file.big_endian();
  layout.shape.insert(layout.shape.end(),
                      {static_cast<std::uint64_t>(page.height), static_cast<std::uint64_t>(page.width)});
  layout.axes.insert(layout.axes.end(), stack.in_page.begin(), stack.in_page.end());
  if (page.samples > 1) {
    layout.shape.push_back(page.samples);
    layout.axes.push_back({"c"});
  }
  return calibrated(open_raw(opening, stack.format, std::move(layout)));
}

Source open_tiff_folder(const Opening& opening) {
  const std::vector<std::string> paths = list_slices(opening.spec.path);
  opening.files.add_part(paths[0]);
  const TiffFile first(paths[0]);
  // Where the files name each other, they say themselves what they are.
  if (const std::string xml = first.description();
      is_ome(xml) && paths.size() > 1 &&
      xml.find(std::filesystem::path(paths[1]).filename()) != std::string::npos) {
    VolumeSpec spec = opening.spec;
    spec.path = paths[0];
    return open_source({spec, opening.files, opening.scratch, opening.found});
  }
  refuse_array_name(opening.spec);
  TiffStack stack = stack_like(first, paths.size());
  stack.format = "TIFF slices";
  stack.plane = [&](std::uint64_t index) { return TiffPlane{paths[index], TiffPlane::kOnlyPage}; };
  return open_tiff_stack(opening, std::move(stack));
}

}  // namespace brickcache
