// OME-TIFF: XML in a first page's description, or in a companion file, says which page of which file each
// plane is.
#include <fmt/format.h>

#include <filesystem>
#include <map>
#include <pugixml.hpp>
#include <set>

#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/tiff/layouts.h"
#include "cache/store/byte_streams.h"
#include "util/text.h"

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

/// The files that the XML names. Any of them may have been renamed since, and its name given to another.
class OmeFiles {
 public:
  OmeFiles(pugi::xml_node root, std::string own_path, bool is_companion)
      : own_path_(std::move(own_path)), is_companion_(is_companion), own_id_(root.attribute("UUID").value()) {
    for (const pugi::xml_node image : ome_children(root, "Image")) {
      for (const pugi::xml_node data : ome_children(ome_child(image, "Pixels"), "TiffData")) {
        const pugi::xml_node file = ome_child(data, "UUID");
        if (file.attribute("FileName").empty()) continue;
        const std::string path = beside(own_path_, file.attribute("FileName").value());
        ids_[path] = trimmed(file.child_value());
        paths_[ids_[path]].insert(path);
      }
    }
    if (!is_companion && ids_.size() > 1 && !ids_.contains(own_path_) && !is_told_by(own_id_)) {
      throw Error(
          ErrorCode::ambiguous,
          "it is one of several OME-TIFF files, but has neither the name nor the UUID of any of them: "
          "give it its old name");
    }
  }

  std::string path_of(pugi::xml_node data) const {
    const pugi::xml_node file = ome_child(data, "UUID");
    const std::string id(trimmed(file.child_value()));
    if (file.attribute("FileName").empty()) {
      if (is_companion_)
        throw Error(ErrorCode::unreadable, "its OME-XML names no TIFF file for some of its planes");
      if (id.empty() || id == own_id_ || (own_id_.empty() && ids_.empty())) return own_path_;
      throw Error(ErrorCode::unsupported,
                  "planes in another file that has a UUID but no FileName are not supported");
    }
    const bool only_file = ids_.size() == 1 && (own_id_.empty() || id.empty());
    return !is_companion_ && (only_file || (id == own_id_ && is_told_by(id)))
               ? own_path_
               : beside(own_path_, file.attribute("FileName").value());
  }

  void require_right(const TiffFile& file) const {
    const auto meant = ids_.find(file.path());
    if (file.path() == own_path_ || meant == ids_.end() || !is_told_by(meant->second)) return;
    const std::string xml = file.description();
    pugi::xml_document document;
    // The root's own tag is at the start, and is kept though the rest is cut off.
    document.load_buffer(xml.data(), std::min<std::size_t>(xml.size(), 16384));
    const std::string id = document.document_element().attribute("UUID").value();
    if (!id.empty() && id != meant->second)
      throw Error(ErrorCode::unreadable,
                  file.path() + " has another UUID than the file of that name in the OME-XML");
  }

 private:
  /// Some writers give all files one id.
  bool is_told_by(const std::string& id) const {
    return !id.empty() && paths_.contains(id) && paths_.at(id).size() == 1;
  }

  std::string own_path_;
  bool is_companion_;
  std::string own_id_;
  std::map<std::string, std::string> ids_;
  std::map<std::string, std::set<std::string>> paths_;
};

/// Each image of a file may have another.
PageFormat format_of(pugi::xml_node pixels, const OmeFiles& files) {
  const pugi::xml_node data = ome_child(pixels, "TiffData");
  TiffFile file(files.path_of(data));
  if (const std::uint64_t page = data.attribute("IFD").as_ullong(); page > 0) {
    if (page >= file.pages(true).size())
      throw Error(ErrorCode::unreadable, fmt::format("{} has no page {}", file.path(), page + 1));
    file.go_to(file.pages(true)[page]);
  }
  return file.format();
}

/// An annotation that folds a further axis, such as angle or lifetime, into z.
bool folds_into_z(pugi::xml_node root, pugi::xml_node image) {
  const auto is_fold = [](pugi::xml_node node) {
    return std::string_view(node.name()).ends_with("ModuloAlongZ");
  };
  const auto annotations = ome_children(ome_child(root, "StructuredAnnotations"), "XMLAnnotation");
  return std::ranges::any_of(ome_children(image, "AnnotationRef"), [&](pugi::xml_node reference) {
    return std::ranges::any_of(annotations, [&](pugi::xml_node annotation) {
      return std::string_view(annotation.attribute("ID").value()) == reference.attribute("ID").value() &&
             !annotation.find_node(is_fold).empty();
    });
  });
}

pugi::xml_document parse_ome(const std::string& xml) {
  pugi::xml_document document;
  if (const auto parsed = document.load_buffer(xml.data(), xml.size()); !parsed)
    throw Error(ErrorCode::unreadable,
                fmt::format("its OME-XML is damaged: {} at byte {}", parsed.description(), parsed.offset));
  return document;
}

/// The images with a plane in the opened file, where the XML is another's.
std::vector<std::string> images_in_member(const std::string& member,
                                          const std::vector<pugi::xml_node>& images,
                                          const std::vector<std::string>& names, const OmeFiles& files) {
  std::vector<std::string> own;
  for (std::size_t i = 0; i < images.size(); ++i) {
    if (std::ranges::any_of(ome_children(ome_child(images[i], "Pixels"), "TiffData"),
                            [&](pugi::xml_node data) {
                              std::error_code absent;
                              return std::filesystem::equivalent(files.path_of(data), member, absent);
                            }))
      own.push_back(names[i]);
  }
  if (own.empty())
    throw Error(ErrorCode::ambiguous,
                "the file that has its OME-XML does not name it: give it its old name, or open that file");
  return own;
}

/// `xml_path` is the file that the XML is from.
Source open_ome(const Opening& opening, pugi::xml_node root, const std::string& xml_path, bool is_companion) {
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
  const OmeFiles files(root, xml_path, is_companion);
  if (xml_path != spec.path) {
    const std::vector<std::string> own = images_in_member(spec.path, images, names, files);
    if (spec.array.empty()) spec.array = own[choose_array(own, "")];
  }
  const std::size_t chosen = choose_array(names, spec.array);
  spec.array = names[chosen];
  const pugi::xml_node pixels = ome_child(images[chosen], "Pixels");

  const std::string order = pixels.attribute("DimensionOrder").value();
  if (!order.starts_with("XY") || !std::ranges::is_permutation(order, std::string_view("XYZCT")))
    throw Error(ErrorCode::unreadable, fmt::format("its DimensionOrder is '{}'", order.substr(0, 80)));
  if (spec.axes.empty() && folds_into_z(root, images[chosen])) {
    throw Error(ErrorCode::ambiguous,
                fmt::format("it folds another axis into z (ModuloAlongZ). --axes {} takes them as one",
                            lower_case(std::string(order.rbegin(), order.rend()))));
  }
  TiffStack stack{
      "OME-TIFF", format_of(pixels, files), {}, {}, {ome_axis(pixels, 'Y'), ome_axis(pixels, 'X')}, {}, true};
  stack.check = [files](const TiffFile& file) { files.require_right(file); };
  const std::uint64_t samples = stack.page.samples;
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
    for (std::size_t i = 0; i < letters.size(); ++i) {
      const std::string name = fmt::format("First{}", letters[i]);
      const std::uint64_t first = data.attribute(name.c_str()).as_ullong();
      // It would stand for a plane of the next channel or time point.
      if (first >= stack.shape[i])
        throw Error(ErrorCode::unreadable,
                    fmt::format("its OME-XML has a {} of {}, past the image's end", name, first));
      place += first * strides[i];
    }
    runs[place] = {{files.path_of(data), data.attribute("IFD").as_ullong()},
                   data.attribute("PlaneCount").as_ullong(data.attribute("IFD").empty() ? planes : 1)};
  }
  if (runs.empty() && images.size() == 1) runs[0] = {{xml_path}, planes};
  stack.plane = [&](std::uint64_t place) {
    const auto run = runs.lower_bound(place);
    if (run == runs.end() || place - run->first >= run->second.count) return TiffPlane();
    return TiffPlane{run->second.first.path, run->second.first.page + place - run->first};
  };
  Source source = open_tiff_stack({spec, opening.files, opening.scratch}, std::move(stack));
  source.info.arrays = names;
  std::vector<ChannelLook> looks;
  for (const pugi::xml_node channel : ome_children(pixels, "Channel")) {
    ChannelLook& look = looks.emplace_back(ChannelLook{channel.attribute("Name").value()});
    // RGBA, which the schema has as a signed number and some writers as an unsigned one.
    if (const pugi::xml_attribute color = channel.attribute("Color"); !color.empty())
      look.color = static_cast<std::uint32_t>(color.as_llong(-1)) >> 8;
  }
  set_channel_looks(source.info, std::move(looks));
  return source;
}

constexpr std::size_t kMaxCompanionBytes = 64 << 20;

}  // namespace

bool is_ome(std::string_view text) {
  return trimmed(without_bom(text)).starts_with('<') &&
         (text.find("<OME") != std::string::npos || text.find(":OME") != std::string::npos);
}

std::string ome_metadata_file(const std::string& path, const std::string& xml) {
  if (xml.find("BinaryOnly") == std::string::npos) return "";
  const pugi::xml_document document = parse_ome(xml);
  const pugi::xml_node other = ome_child(document.document_element(), "BinaryOnly");
  return other.empty() ? "" : beside(path, other.attribute("MetadataFile").value());
}

Source open_ome_companion(const Opening& opening) {
  const std::string& path = opening.spec.path;
  return open_ome(opening, parse_ome(read_text_file(path, kMaxCompanionBytes)).document_element(), path,
                  true);
}

Source open_ome_tiff(const Opening& opening, const std::string& xml) {
  const pugi::xml_document own = parse_ome(xml);
  const std::string other = ome_metadata_file(opening.spec.path, xml);
  if (other.empty()) return open_ome(opening, own.document_element(), opening.spec.path, false);
  if (stamp_of_file(other) == kAbsent)
    throw Error(ErrorCode::not_found, "its OME-XML is in " + other + ", which is missing");
  opening.files.add_header(other);
  const bool is_companion = !is_tiff(read_head(other, 4));
  const pugi::xml_document shared =
      parse_ome(is_companion ? read_text_file(other, kMaxCompanionBytes) : TiffFile(other).description());
  const std::string_view meant = ome_child(own.document_element(), "BinaryOnly").attribute("UUID").value();
  if (const std::string_view found = shared.document_element().attribute("UUID").value();
      !meant.empty() && !found.empty() && meant != found)
    throw Error(ErrorCode::unreadable,
                other + " has another UUID than the file that should have its OME-XML");
  return open_ome(opening, shared.document_element(), other, is_companion);
}

}  // namespace brickcache
