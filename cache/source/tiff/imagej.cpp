// ImageJ: lines of name=value in the first page's description.
#include <fmt/format.h>

#include <map>

#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/tiff/layouts.h"
#include "util/text.h"

namespace brickcache {
namespace {

class ImagejFields {
 public:
  explicit ImagejFields(const std::string& description) {
    for (const std::string& line : words_of(description, "\r\n")) {
      const std::size_t equals = line.find('=');
      if (equals != std::string::npos)
        fields_[lower_case(trimmed(line.substr(0, equals)))] = trimmed(line.substr(equals + 1));
    }
  }

  bool has(const std::string& name) const { return fields_.contains(name); }
  std::string text(const std::string& name, const std::string& otherwise = "") const {
    return has(name) ? fields_.at(name) : otherwise;
  }
  double number(const std::string& name, double otherwise) const {
    return has(name) ? number_in(text(name), name) : otherwise;
  }
  std::uint64_t count(const std::string& name) const { return has(name) ? size_in(text(name), name) : 1; }

 private:
  std::map<std::string, std::string> fields_;
};

/// `order` has the axes fastest first.
void arrange(TiffStack& stack, const ImagejFields& fields, std::uint64_t planes) {
  const std::uint64_t slices = fields.count("slices");
  const std::uint64_t frames = fields.count("frames");
  // Bio-Formats counts a pixel's samples as channels.
  const std::uint64_t channels =
      fields.count("channels") == stack.page.samples && bytes_in({slices, frames}, 1) == planes
          ? 1
          : fields.count("channels");
  if (frames == 1 && channels == 1 && !fields.has("slices")) return;
  std::string order = lower_case(fields.text("order", "czt"));
  if (order == "default" || (frames == 1 && channels == 1)) order = "czt";
  if (order.starts_with("xy")) order.erase(0, 2);
  if (!std::ranges::is_permutation(order, std::string_view("czt")))
    throw Error(
        ErrorCode::unsupported,
        fmt::format("ImageJ's order '{}' is not supported: save it again from ImageJ", order.substr(0, 80)));
  const AxisMeaning z = stack.axes[0];
  stack.shape.clear();
  stack.axes.clear();
  for (const char letter : std::string(order.rbegin(), order.rend())) {
    const std::uint64_t length = letter == 'z' ? slices : letter == 'c' ? channels : frames;
    if (letter != 'z' && length == 1) continue;
    stack.shape.push_back(length);
    stack.axes.push_back(letter == 'z' ? z : AxisMeaning{std::string(1, letter)});
  }
}

}  // namespace

bool is_imagej(const std::string& description) {
  return lower_case(description.substr(0, 7)) == "imagej=";
}

std::uint64_t measure_as_imagej(TiffStack& stack, const TiffFile& file, const std::string& description) {
  const ImagejFields fields(description);
  const std::string unit = fields.text("unit", file.pixel_unit());
  // ImageJ leaves out a spacing of 1.
  stack.axes[0] = {"z",
                   std::abs(fields.number("spacing", fields.has("slices") && fields.has("unit") ? 1 : NAN)),
                   0, fields.text("zunit", unit)};
  for (std::size_t i = 0; i < 2 && fields.has("unit"); ++i) {
    const std::string own_unit = i == 0 ? fields.text("yunit", unit) : unit;
    // Pixels for each centimetre are so whatever the unit. Inches are what a file has that names none.
    const double factor = file.pixel_unit() == "centimeter" && unit_length(own_unit) > 0
                              ? unit_length("centimeter") / unit_length(own_unit)
                              : 1;
    stack.in_page[i] = {stack.in_page[i].name, file.pixel_size()[i] * factor, 0, own_unit};
  }
  // The origin is in pixels.
  for (AxisMeaning* axis : {stack.axes.data(), stack.in_page.data(), &stack.in_page[1]}) {
    if (fields.has(axis->name + "origin"))
      axis->first = -fields.number(axis->name + "origin", 0) * axis->step;
  }
  return fields.count("images");
}

Source open_imagej_tiff(const Opening& opening, TiffFile& file, const std::string& description) {
  refuse_array_name(opening.spec);
  const ImagejFields fields(description);
  const std::uint64_t pages = file.pages().size();
  file.go_to(file.pages()[0]);
  TiffStack stack = stack_like(file, fields.has("images") ? fields.count("images") : pages);
  stack.format = "ImageJ TIFF";
  measure_as_imagej(stack, file, description);
  const std::uint64_t images = stack.shape[0];
  arrange(stack, fields, pages > 1 ? pages : images);
  const std::uint64_t planes = bytes_in(stack.shape, 1);
  if (pages > 1 ? planes != pages : planes != images && planes * stack.page.samples != images) {
    throw Error(ErrorCode::unreadable, fmt::format("its description gives {} planes, but it has {} pages",
                                                   stored_shape_text(stack.shape), pages));
  }
  // Past 4 GiB, ImageJ writes only one page.
  Source source =
      planes == pages ? open_tiff_stack(opening, std::move(stack)) : open_tiff_run(opening, stack, file);
  // A straight line, which is how ImageJ keeps signed 16-bit voxels.
  if (fields.text("cf") == "0")
    set_value_scaling(source.info, number_in(fields.text("c1"), "c1"), number_in(fields.text("c0"), "c0"));
  return source;
}

}  // namespace brickcache
