// Finds the array or the OME-Zarr image that was asked for, and what its attributes say of it.
#include <fmt/format.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "cache/source/formats.h"
#include "cache/source/value_marks.h"
#include "cache/source/zarr/keys.h"
#include "cache/source/zarr/ome.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// Python writes NaN and Infinity bare, which JSON does not allow.
std::string with_constants_quoted(const std::string& text) {
  std::string quoted;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = std::string_view(text).substr(i);
    const std::size_t length = in_string                       ? 0
                               : rest.starts_with("NaN")       ? 3
                               : rest.starts_with("Infinity")  ? 8
                               : rest.starts_with("-Infinity") ? 9
                                                               : 0;
    if (length > 0) {
      quoted += fmt::format("\"{}\"", rest.substr(0, length));
      i += length - 1;
      continue;
    }
    quoted += text[i];
    if (in_string && text[i] == '\\' && i + 1 < text.size()) {
      quoted += text[++i];
    } else if (text[i] == '"') {
      in_string = !in_string;
    }
  }
  return quoted;
}

/// An array or a group.
struct ZarrNode {
  ZarrNode(ZarrStore& store, const std::string& name) {
    for (const std::string& part : words_of(name, "/")) {
      if (part == "..")
        throw Error(ErrorCode::unsupported, fmt::format("the name {} leads out of the Zarr", name));
      if (part != ".") prefix += part + "/";
    }
    const auto read = [&](const char* file) {
      const auto text = store.read_text(prefix + file);
      const auto shallow = [](int depth, auto /*event*/, auto& /*value*/) { return depth < 64; };
      return text ? nlohmann::json::parse(with_constants_quoted(*text), shallow, true, true)
                  : nlohmann::json();
    };
    if (nlohmann::json metadata = read("zarr.json"); !metadata.is_null()) {
      attributes = metadata.value("attributes", nlohmann::json());
      if (metadata.at("node_type") == "array") array = std::move(metadata);
      return;
    }
    array = read(".zarray");
    attributes = read(".zattrs");
    exists = !array.is_null() || !attributes.is_null() || store.read_text(prefix + ".zgroup");
  }

  /// Version 0.5 keeps it under "ome".
  const nlohmann::json& ome() const { return attributes.contains("ome") ? attributes["ome"] : attributes; }
  nlohmann::json ome(const char* name) const { return ome().contains(name) ? ome()[name] : nlohmann::json(); }

  bool is_volume() const { return !array.is_null() || !ome("multiscales").empty(); }

  std::string prefix;
  bool exists = true;
  nlohmann::json array;
  nlohmann::json attributes;
};

std::vector<AxisMeaning> plain_axes(const ZarrNode& node, std::size_t rank) {
  const nlohmann::json names = node.attributes.contains("_ARRAY_DIMENSIONS")
                                   ? node.attributes["_ARRAY_DIMENSIONS"]
                                   : node.array.value("dimension_names", nlohmann::json());
  std::vector<AxisMeaning> axes(rank);
  for (std::size_t i = 0; i < rank && names.size() == rank; ++i) {
    if (names[i].is_string()) axes[i].name = names[i];
  }
  return axes;
}

/// In version 3, xarray writes a float's _FillValue as the Base64 of a little-endian double.
std::optional<double> double_in_base64(const std::string& text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  if (text.size() != 12 || text.find_first_not_of(kDigits) != 11 || text[11] != '=') return std::nullopt;
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < 10; ++i) bits = bits << 6 | kDigits.find(text[i]);
  return std::bit_cast<double>(__builtin_bswap64(bits << 4 | kDigits.find(text[10]) >> 2));
}

std::vector<std::string> texts_of(const nlohmann::json& attribute) {
  std::vector<std::string> texts;
  for (const nlohmann::json& value : attribute) {
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    const auto packed = double_in_base64(text);
    texts.push_back(packed ? fmt::format("{}", *packed) : text);
  }
  return texts;
}

StoredType apply_zarr_marks(VolumeInfo& info, const ZarrNode& node, StoredType stored) {
  // In version 2, xarray keeps its marker as the array's own fill value.
  const bool of_xarray = node.attributes.contains("_ARRAY_DIMENSIONS") && node.array.is_object() &&
                         node.array.at("zarr_format") == 2;
  const nlohmann::json fill = of_xarray ? node.array.value("fill_value", nlohmann::json()) : nlohmann::json();
  return apply_value_marks(
      info, stored,
      [&](const char* name) {
        return texts_of(node.attributes.contains(name) ? node.attributes[name] : nullptr);
      },
      fill.is_number() ? fill.get<double>() : NAN,
      node.attributes.contains("_ARRAY_DIMENSIONS") || node.attributes.contains("_FillValue") ||
          node.attributes.contains("add_offset"));
}

/// bioformats2raw numbers its images, so they can be found where nothing can be listed.
std::vector<std::string> numbered_images(ZarrStore& store) {
  constexpr std::size_t kMaxImages = 1000;
  const nlohmann::json series = ZarrNode(store, "OME").ome("series");
  if (!series.empty()) return series;
  std::vector<std::string> names;
  while (names.size() < kMaxImages && ZarrNode(store, std::to_string(names.size())).is_volume())
    names.push_back(std::to_string(names.size()));
  return names;
}

ZarrNode choose_node(ZarrStore& store, const Opening& opening, std::vector<std::string>& names) {
  const std::string& wanted = opening.spec.array;
  ZarrNode node(store, wanted);
  if (node.array.is_null() || !node.prefix.empty()) names = store.nodes();
  if (node.is_volume()) {
    std::vector<std::string> with_labels{wanted};
    std::ranges::copy_if(names, std::back_inserter(with_labels),
                         [](const std::string& name) { return name.starts_with("labels/"); });
    opening.found(with_labels);
    return node;
  }
  if (!node.exists) store.require_no_refusal();
  if (!node.exists && wanted.empty())
    throw Error(ErrorCode::not_found, "there is no Zarr array or group there");
  if (names.empty() && wanted.empty() && !node.ome("bioformats2raw.layout").is_null())
    names = numbered_images(store);
  if (names.empty())
    throw Error(ErrorCode::not_found, "no array or image was found under that name: give one with --array");
  std::vector<std::string> volumes = names;
  if (wanted.empty() && names.size() > 1) {
    std::erase_if(volumes, [&](const std::string& name) {
      const ZarrNode each(store, name);
      return !each.array.is_null() && each.array.at("shape").size() < kAxes;
    });
  }
  opening.found(volumes);
  return {store, volumes[choose_array(volumes, wanted)]};
}

Source read_zarr(const Opening& opening) {
  const auto open_store = [&](Files& files) {
    const std::string& path = opening.spec.path;
    return is_url(path) ? open_http_store(path, opening.caller, files) : open_folder_store(path, files);
  };
  const auto store = open_store(opening.files);
  Source source;
  // The search reads other nodes, which are no part of the volume.
  Files searched;
  const std::string prefix = store->remote() && !opening.spec.array.empty()
                                 ? opening.spec.array
                                 : choose_node(*open_store(searched), opening, source.info.arrays).prefix;
  const ZarrNode node(*store, prefix);
  if (!node.exists) store->require_no_refusal();
  if (!node.is_volume())
    throw Error(ErrorCode::not_found, fmt::format("it has no array or image named {}", prefix));
  const std::optional<OmeImage> image =
      node.array.is_null() ? std::optional(OmeImage(node.ome())) : std::nullopt;
  std::vector<ZarrFormat> formats;
  std::vector<std::string> prefixes;
  for (const std::string& path : image ? image->level_paths() : std::vector<std::string>(1)) {
    const ZarrNode level = image ? ZarrNode(*store, node.prefix + path) : node;
    if (level.array.is_null())
      throw Error(ErrorCode::not_found, fmt::format("its level {} is missing", level.prefix));
    ZarrFormat& format = formats.emplace_back(level.array);
    format.stored = apply_zarr_marks(source.info, node, format.stored);
    prefixes.push_back(level.prefix);
  }
  const auto listed = store->watch(
      prefixes, [&](std::size_t most) { return all_keys_of(formats, prefixes, most); },
      std::ranges::any_of(formats, [](const ZarrFormat& format) { return format.codecs.empty(); }));

  const std::size_t rank = formats[0].shape.size();
  const std::vector<AxisMeaning> meanings = image ? image->axes(0, rank) : plain_axes(node, rank);
  VolumeSpec spec = opening.spec;
  spec.array = node.prefix.substr(0, node.prefix.size() - 1);
  describe_axes(source.info, spec, Axes(formats[0].shape, spec, declared_axes(meanings)), meanings);
  for (std::size_t i = 0; i < formats.size(); ++i) {
    const Axes axes(formats[i].shape, source.info.spec);
    // A level that has fewer time points has other ones.
    if (axes.time_points() != source.info.time_points || axes.channels() != source.info.channels) break;
    auto array = open_zarr_array(store, prefixes[i], formats[i], axes, listed);
    if (image && i > 0) image->place(array->level, i, source.info.levels[0], axes.names());
    source.add_level(std::move(array));
  }
  source.info.format = image ? "OME-Zarr" : "Zarr";
  return source;
}

}  // namespace

Source open_zarr(const Opening& opening) {
  try {
    return read_zarr(opening);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();
    throw Error(ErrorCode::unreadable,
                fmt::format("its Zarr metadata is damaged:{}", cause.substr(cause.find(']') + 1, 400)));
  }
}

}  // namespace brickcache
