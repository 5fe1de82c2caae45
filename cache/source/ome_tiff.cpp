// OME-TIFF: XML in the first page's description says which page of which file each plane is.
#include <fmt/format.h>

#include <map>
#include <pugixml.hpp>

#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/tiff_stack.h"

namespace brickcache {
namespace {

/// Whatever their namespace's prefix.
std::vector<pugi::xml_node> ome_children(pugi::xml_node parent, std::string_view name) {
  std::vector<pugi::xml_node> found;
  for (const pugi::xml_node child : parent.children()) {
    const std::string_view full = child.name();
    if (full.substr(full.find(':') + 1) == name) found.push_back(child);
  }
  return found;
}

pugi::xml_node ome_child(pugi::xml_node parent, std::string_view name) {
  const std::vector<pugi::xml_node> found = ome_children(parent, name);
  return found.empty() ? pugi::xml_node() : found[0];
}

AxisMeaning ome_axis(pugi::xml_node pixels, char letter) {
  const std::string size = fmt::format("PhysicalSize{}", letter);
  return {lower_case({&letter, 1}), pixels.attribute(size.c_str()).as_double(NAN), 0,
          pixels.attribute((size + "Unit").c_str()).as_string("micrometer")};
}

/// Planes that follow each other, from the one at some place in the stack on.
struct PlaneRun {
  TiffPlane first;
  std::uint64_t count = 0;
};

}  // namespace

Source open_ome_tiff(const Opening& opening, const std::string& xml, std::uint16_t samples) {
  pugi::xml_document document;
  if (const auto parsed = document.load_buffer(xml.data(), xml.size()); !parsed)
    throw Error(ErrorCode::unreadable,
                fmt::format("its OME-XML is damaged: {} at byte {}", parsed.description(), parsed.offset));
  const pugi::xml_node root = document.document_element();
  if (const pugi::xml_node other = ome_child(root, "BinaryOnly")) {
    throw Error(
        ErrorCode::unsupported,
        fmt::format("its OME-XML is in {}: open that file if it is a TIFF; a companion file is not supported",
                    other.attribute("MetadataFile").value()));
  }
  const std::vector<pugi::xml_node> images = ome_children(root, "Image");
  std::vector<std::string> names;
  for (const pugi::xml_node image : images) {
    const std::string name = image.attribute("Name").value();
    names.push_back(name.empty() || name.size() > 400 || std::ranges::count(names, name) > 0
                        ? image.attribute("ID").value()
                        : name);
  }
  opening.found(names);
  VolumeSpec spec = opening.spec;
  const std::size_t chosen = choose_array(names, spec.array);
  spec.array = names[chosen];
  const pugi::xml_node pixels = ome_child(images[chosen], "Pixels");

  const std::string order = pixels.attribute("DimensionOrder").value();
  if (!order.starts_with("XY") || !std::ranges::is_permutation(order, std::string_view("XYZCT")))
    throw Error(ErrorCode::unreadable, fmt::format("its DimensionOrder is '{}'", order.substr(0, 80)));
  TiffStack stack{"OME-TIFF", {}, {}, {ome_axis(pixels, 'Y'), ome_axis(pixels, 'X')}, {}, true};
  const std::string letters(order.rbegin(), order.rend() - 2);
  for (const char letter : letters) {
    const std::string name = fmt::format("Size{}", letter);
    stack.shape.push_back(std::max<std::uint64_t>(
        size_in(pixels.attribute(name.c_str()).value(), name) / (letter == 'C' ? samples : 1), 1));
    stack.axes.push_back(ome_axis(pixels, letter));
  }

  const std::uint64_t planes = bytes_in(stack.shape, 1);
  const StoredIndex strides = strides_of(stack.shape, 1);
  std::map<std::uint64_t, PlaneRun, std::greater<>> runs;
  for (const pugi::xml_node data : ome_children(pixels, "TiffData")) {
    std::uint64_t place = 0;
    for (std::size_t i = 0; i < letters.size(); ++i)
      place += data.attribute(fmt::format("First{}", letters[i]).c_str()).as_ullong() * strides[i];
    const pugi::xml_node file = ome_child(data, "UUID");
    // By its id, since the file may have been renamed.
    const std::string_view id = trimmed(file.child_value());
    const bool unnamed = file.attribute("FileName").empty();
    const bool own = id.empty() ? unnamed : id == root.attribute("UUID").value();
    if (!own && unnamed)
      throw Error(ErrorCode::unsupported,
                  "planes in another file that has a UUID but no FileName are not supported");
    runs[place] = {{own ? spec.path : beside(spec.path, file.attribute("FileName").value()),
                    data.attribute("IFD").as_ullong()},
                   data.attribute("PlaneCount").as_ullong(data.attribute("IFD").empty() ? planes : 1)};
  }
  if (runs.empty() && images.size() == 1) runs[0] = {{spec.path}, planes};
  stack.plane = [&](std::uint64_t place) {
    const auto run = runs.lower_bound(place);
    if (run == runs.end() || place - run->first >= run->second.count) return TiffPlane();
    return TiffPlane{run->second.first.path, run->second.first.page + place - run->first};
  };
  Source source = open_tiff_stack({spec, opening.files, opening.scratch}, std::move(stack));
  source.info.arrays = names;
  return source;
}

}  // namespace brickcache
