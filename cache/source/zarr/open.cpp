// Finds the array or the OME-Zarr image that was asked for, and what its attributes say of it.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cache/source/formats.h"
#include "cache/source/objects/metadata.h"
#include "cache/source/value_marks.h"
#include "cache/source/zarr/keys.h"
#include "cache/source/zarr/ome.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// An array or a group.
struct ZarrNode {
  ZarrNode(ObjectStore& store, const std::string& name) : prefix(prefix_of(name)) {
    const auto read = [&](const char* file) { return read_json(store, prefix + file); };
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
  const std::string bytes = text.size() == 12 && text.ends_with('=') ? from_base64(text) : "";
  if (bytes.size() != sizeof(double)) return std::nullopt;
  double value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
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
std::vector<std::string> numbered_images(ObjectStore& store) {
  constexpr std::size_t kMaxImages = 1000;
  const nlohmann::json series = ZarrNode(store, "OME").ome("series");
  if (!series.empty()) return series;
  std::vector<std::string> names;
  while (names.size() < kMaxImages && ZarrNode(store, std::to_string(names.size())).is_volume())
    names.push_back(std::to_string(names.size()));
  return names;
}

/// A plate names its wells, and a well its images. The rows between need not be groups.
std::vector<std::string> images_of_wells(ObjectStore& store, const ZarrNode& node) {
  constexpr std::size_t kMaxWells = 10'000;
  const nlohmann::json plate = node.ome("plate");
  const nlohmann::json wells = plate.is_null() ? nlohmann::json{{{"path", ""}}} : plate.at("wells");
  if (wells.size() > kMaxWells)
    throw Error(ErrorCode::over_limit, fmt::format("its plate has more than {} wells", kMaxWells));
  std::vector<std::string> names;
  for (const nlohmann::json& entry : wells) {
    const ZarrNode well(store, node.prefix + entry.at("path").get<std::string>());
    if (const nlohmann::json listed = well.ome("well"); !listed.is_null()) {
      for (const nlohmann::json& image : listed.at("images"))
        names.push_back(well.prefix + image.at("path").get<std::string>());
    }
  }
  return names;
}

std::vector<std::string> zarr_volumes(ObjectStore& store) {
  return find_volumes(store, [&](const std::string& prefix) {
    std::string metadata;
    for (const char* name : {"zarr.json", ".zarray", ".zgroup", ".zattrs"})
      metadata += store.peek(prefix + name);
    const auto has = [&](const char* key) { return metadata.find(key) != std::string::npos; };
    return has("\"multiscales\"") || has("\"fill_value\"") ? NodeKind::volume
           : metadata.empty()                              ? NodeKind::other
                                                           : NodeKind::group;
  });
}

ZarrNode choose_node(ObjectStore& store, const Opening& opening, std::vector<std::string>& names) {
  const std::string& wanted = opening.spec.array;
  ZarrNode node(store, wanted);
  if (!node.is_volume() && (!node.ome("plate").is_null() || !node.ome("well").is_null())) {
    names = images_of_wells(store, node);
    opening.found(names);
    return {store, names[choose_array(names, "")]};
  }
  if (node.array.is_null() || !node.prefix.empty()) names = zarr_volumes(store);
  if (node.is_volume()) {
    std::vector<std::string> with_labels{wanted};
    std::ranges::copy_if(names, std::back_inserter(with_labels),
                         [](const std::string& name) { return name.starts_with("labels/"); });
    opening.found(with_labels);
    return node;
  }
  if (!node.exists) store.require_no_refusal();
  if (!node.exists && wanted.empty())
    throw Error(ErrorCode::not_found, "there is no Zarr, N5 or precomputed volume there");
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

}  // namespace

Source open_zarr(const Opening& opening, const StoreOpener& open_store) {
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
  source.holds_labels = !node.ome("image-label").is_null();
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
  if (image) {
    set_channel_looks(source.info, omero_looks(node.ome()));
    apply_own_transform(source.info, node.attributes);
  }
  source.info.format = image ? "OME-Zarr" : "Zarr";
  return source;
}

}  // namespace brickcache
