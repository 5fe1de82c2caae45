// Finds the array or the OME-Zarr image that was asked for, and what its attributes say of it.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/placement.h"
#include "cache/source/zarr_format.h"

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
  nlohmann::json ome(const char* name) const {
    const nlohmann::json& home = attributes.contains("ome") ? attributes["ome"] : attributes;
    return home.contains(name) ? home[name] : nlohmann::json();
  }

  bool is_volume() const { return !array.is_null() || !ome("multiscales").empty(); }

  std::string prefix;
  bool exists = true;
  nlohmann::json array;
  nlohmann::json attributes;
};

/// The step and the first voxel's centre along each axis.
void apply_transformations(const nlohmann::json& owner, std::vector<AxisMeaning>& axes) {
  for (const nlohmann::json& step : owner.value("coordinateTransformations", nlohmann::json())) {
    const std::string type = step.at("type");
    if (type == "identity") continue;
    if ((type != "scale" && type != "translation") || !step.contains(type))
      throw Error(
          ErrorCode::unsupported,
          fmt::format("the coordinate transformation '{}' is not supported, or not given in place", type));
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const double value = step[type].at(i);
      axes[i].first = type == "scale" ? axes[i].first * value : axes[i].first + value;
      if (type == "scale") axes[i].step = std::isnan(axes[i].step) ? value : axes[i].step * value;
    }
  }
}

std::vector<AxisMeaning> zarr_axes(const ZarrNode& node, const nlohmann::json& image, std::size_t rank) {
  // Before version 0.3, OME-Zarr always had these five.
  const nlohmann::json names =
      !image.is_null()
          ? image.value("axes", rank == 5 ? nlohmann::json{"t", "c", "z", "y", "x"} : nlohmann::json())
      : node.attributes.contains("_ARRAY_DIMENSIONS") ? node.attributes["_ARRAY_DIMENSIONS"]
                                                      : node.array.value("dimension_names", nlohmann::json());
  std::vector<AxisMeaning> axes(rank);
  for (std::size_t i = 0; i < rank && names.size() == rank; ++i) {
    if (names[i].is_string()) axes[i].name = names[i];
    if (!names[i].is_object()) continue;
    const nlohmann::json type = names[i].value("type", nlohmann::json());
    axes[i].name = type == "time" ? "t" : type == "channel" ? "c" : names[i].value("name", "");
    if (names[i].value("unit", nlohmann::json()).is_string()) axes[i].unit = names[i]["unit"];
  }
  return axes;
}

/// Against level 0. Writers that give no translation line up the corners, not the first voxels' centres.
void place_zarr_level(LevelInfo& level, const LevelInfo& finest, const std::string& letters,
                      const std::vector<AxisMeaning>& own, const std::vector<AxisMeaning>& first) {
  for (int i = 0; i < kAxes; ++i) {
    const std::size_t axis = letters.find("zyx"[i]);
    if (axis == std::string::npos) continue;
    const double scale = own[axis].step / first[axis].step;
    level.scale[i] = std::isnan(scale)
                         ? static_cast<double>(finest.shape[i]) / static_cast<double>(level.shape[i])
                         : scale;
    if (!std::isnan(scale) && own[axis].first != first[axis].first)
      level.offset[i] = (own[axis].first - first[axis].first) / first[axis].step + (1 - scale) / 2;
  }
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
  if (!node.exists && wanted.empty())
    throw Error(ErrorCode::not_found, "there is no Zarr array or group there");
  // bioformats2raw numbers its images.
  if (names.empty() && wanted.empty() && !node.ome("bioformats2raw.layout").is_null()) names = {"0"};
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
  const auto store =
      (is_url(opening.spec.path) ? open_http_store : open_folder_store)(opening.spec.path, opening.files);
  Source source;
  // The search reads other nodes, which are no part of the volume.
  Files searched;
  const std::string prefix =
      store->remote() && !opening.spec.array.empty()
          ? opening.spec.array
          : choose_node(*(store->remote() ? open_http_store : open_folder_store)(opening.spec.path, searched),
                        opening, source.info.arrays)
                .prefix;
  const ZarrNode node(*store, prefix);
  if (!node.is_volume())
    throw Error(ErrorCode::not_found, fmt::format("it has no array or image named {}", prefix));
  const nlohmann::json image = node.array.is_null() ? node.ome("multiscales").at(0) : nlohmann::json();
  const nlohmann::json datasets =
      image.is_null() ? nlohmann::json::array({nlohmann::json::object()}) : image.at("datasets");
  std::vector<ZarrFormat> formats;
  std::vector<std::string> prefixes;
  for (const nlohmann::json& dataset : datasets) {
    const ZarrNode level =
        image.is_null() ? node : ZarrNode(*store, node.prefix + dataset.at("path").get<std::string>());
    if (level.array.is_null())
      throw Error(ErrorCode::not_found, fmt::format("its level {} is missing", level.prefix));
    formats.emplace_back(level.array);
    prefixes.push_back(level.prefix);
    if (formats.size() > 64) throw Error(ErrorCode::over_limit, "it has more than 64 levels");
  }
  if (formats.empty()) throw Error(ErrorCode::unreadable, "its multiscales list no dataset");
  const auto listed = store->watch(prefixes);

  const auto meanings_of = [&](std::size_t level) {
    std::vector<AxisMeaning> meanings = zarr_axes(node, image, formats[0].shape.size());
    apply_transformations(datasets[level], meanings);
    if (!image.is_null()) apply_transformations(image, meanings);
    return meanings;
  };
  VolumeSpec spec = opening.spec;
  spec.array = node.prefix.substr(0, node.prefix.size() - 1);
  describe_axes(source.info, spec, Axes(formats[0].shape, spec, declared_axes(meanings_of(0))),
                meanings_of(0));
  for (std::size_t i = 0; i < formats.size(); ++i) {
    const Axes axes(formats[i].shape, source.info.spec);
    // A level that has fewer time points has other ones.
    if (axes.time_points() != source.info.time_points || axes.channels() != source.info.channels) break;
    auto array = open_zarr_array(store, prefixes[i], formats[i], axes, listed);
    if (i > 0)
      place_zarr_level(array->level, source.info.levels[0], axes.names(), meanings_of(i), meanings_of(0));
    source.add_level(std::move(array));
  }
  source.info.format = image.is_null() ? "Zarr" : "OME-Zarr";
  const auto number = [&](const char* name, double otherwise) {
    return node.attributes.contains(name) && node.attributes[name].is_number()
               ? node.attributes[name].get<double>()
               : otherwise;
  };
  set_value_scaling(source.info, number("scale_factor", 1), number("add_offset", 0));
  source.info.missing_value = number("_FillValue", number("missing_value", NAN));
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
