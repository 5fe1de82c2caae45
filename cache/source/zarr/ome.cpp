#include "cache/source/zarr/ome.h"

#include <fmt/format.h>

#include <algorithm>

#include "proto/error.h"

namespace brickcache {
namespace {

using nlohmann::json;

void require_known_version(const json& version) {
  const std::string text = version.is_string() ? version.get<std::string>() : version.dump();
  if (version.is_null() || text.empty()) return;
  const std::string minor =
      text.starts_with("0.") ? text.substr(2, text.find_first_not_of("0123456789", 2) - 2) : "";
  if (minor.size() == 1 && minor <= "6") return;
  throw Error(ErrorCode::unsupported,
              fmt::format("OME-Zarr {} is not supported: 0.6 is the latest that is. --array reads one of its "
                          "levels, without the axes and units",
                          text.substr(0, 80)));
}

/// In their order, with sequences spelt out.
void add_steps(const json& transformations, json& steps) {
  for (const json& step : transformations) {
    if (step.at("type") == "sequence") {
      add_steps(step.at("transformations"), steps);
    } else {
      steps.push_back(step);
    }
  }
}

void apply_step(const json& step, std::vector<AxisMeaning>& axes) {
  const std::string type = step.at("type");
  if (type != "identity" && ((type != "scale" && type != "translation") || !step.contains(type))) {
    throw Error(
        ErrorCode::unsupported,
        fmt::format("the coordinate transformation '{}' is not supported, or not given in place", type));
  }
  if (type != "identity" && step[type].size() != axes.size()) {
    throw Error(ErrorCode::unreadable,
                fmt::format("its {} has {} numbers for {} axes", type, step[type].size(), axes.size()));
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const double scale = type == "scale" ? step[type].at(i).get<double>() : 1;
    axes[i].first = axes[i].first * scale + (type == "translation" ? step[type].at(i).get<double>() : 0);
    axes[i].step = std::isnan(axes[i].step) ? scale : axes[i].step * scale;
  }
}

}  // namespace

OmeImage::OmeImage(const json& ome) : image_(ome.at("multiscales").at(0)) {
  require_known_version(ome.value("version", json()));
  require_known_version(image_.value("version", json()));
}

std::vector<std::string> OmeImage::level_paths() const {
  std::vector<std::string> paths;
  for (const json& dataset : image_.at("datasets")) paths.push_back(dataset.at("path"));
  if (paths.empty()) throw Error(ErrorCode::unreadable, "its multiscales list no dataset");
  if (paths.size() > 64) throw Error(ErrorCode::over_limit, "it has more than 64 levels");
  return paths;
}

json OmeImage::steps_of(std::size_t level) const {
  json steps = json::array();
  add_steps(image_["datasets"][level].value("coordinateTransformations", json()), steps);
  return steps;
}

json OmeImage::named_axes(std::size_t rank) const {
  // Before version 0.3, an image always had these five.
  if (!image_.contains("coordinateSystems"))
    return image_.value("axes", rank == 5 ? json{"t", "c", "z", "y", "x"} : json());
  // From 0.6 on, they are those of the system that the levels are mapped to.
  const json& output = image_["datasets"][0].at("coordinateTransformations").at(0).at("output");
  for (const json& system : image_["coordinateSystems"]) {
    if (system.at("name") == (output.is_object() ? output.at("name") : output)) return system.at("axes");
  }
  throw Error(ErrorCode::unreadable,
              "its levels are mapped to a coordinate system that it does not describe");
}

std::vector<AxisMeaning> OmeImage::axes(std::size_t level, std::size_t rank) const {
  const json names = named_axes(rank);
  if (!names.is_null() && names.size() != rank)
    throw Error(
        ErrorCode::unreadable,
        fmt::format("it names {} axes, but its array has {}. --array reads one of its levels, without them",
                    names.size(), rank));
  std::vector<AxisMeaning> axes(rank);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i].is_string()) axes[i].name = names[i];
    if (!names[i].is_object()) continue;
    const json type = names[i].value("type", json());
    axes[i].name = type == "time" ? "t" : type == "channel" ? "c" : names[i].value("name", "");
    if (names[i].value("unit", json()).is_string()) axes[i].unit = names[i]["unit"];
  }
  json steps = steps_of(level);
  // From 0.6 on, the image's own transformations lead on to other systems, which the reader may choose among.
  if (!image_.contains("coordinateSystems"))
    add_steps(image_.value("coordinateTransformations", json()), steps);
  for (const json& step : steps) apply_step(step, axes);
  return axes;
}

std::vector<ChannelLook> omero_looks(const json& ome) {
  std::vector<ChannelLook> looks;
  const json::json_pointer channels("/omero/channels");
  if (!ome.contains(channels) || !ome[channels].is_array()) return looks;
  for (const json& channel : ome[channels]) {
    const auto text = [&](const char* key) {
      return channel.contains(key) && channel[key].is_string() ? channel[key].get<std::string>() : "";
    };
    ChannelLook& look = looks.emplace_back(ChannelLook{text("label")});
    std::string color = text("color");
    if (color.starts_with('#')) color.erase(0, 1);
    if (color.size() == 6 && color.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos)
      look.color = static_cast<std::uint32_t>(std::stoul(color, nullptr, 16));
  }
  return looks;
}

void apply_own_transform(VolumeInfo& info, const json& attributes) {
  const json::json_pointer rows("/brickcache/transform");
  if (!attributes.contains(rows)) return;
  const std::string world = attributes["brickcache"].value("world", "");
  set_transform(info, attributes[rows].get<Transform>(), info.spacing_unit,
                world == "RAS"   ? "RAS"
                : world == "LPS" ? "LPS"
                                 : "");
}

void OmeImage::place(LevelInfo& level, std::size_t index, const LevelInfo& finest,
                     const std::string& letters) const {
  const std::vector<AxisMeaning> own = axes(index, letters.size());
  const std::vector<AxisMeaning> first = axes(0, letters.size());
  const auto is_moved = [&](std::size_t which) {
    return std::ranges::any_of(steps_of(which),
                               [](const json& step) { return step["type"] == "translation"; });
  };
  for (int i = 0; i < kAxes; ++i) {
    const std::size_t axis = letters.find("zyx"[i]);
    if (axis == std::string::npos) continue;
    const double scale = own[axis].step / first[axis].step;
    const double by_shape = static_cast<double>(finest.shape[i]) / static_cast<double>(level.shape[i]);
    // Some writers give every level the finest one's scale.
    const bool given = !std::isnan(scale) && (scale != 1 || by_shape < 1.5);
    level.scale[i] = given ? scale : by_shape;
    // Writers that give no translation line up the corners, not the first voxels' centres.
    if (given && (is_moved(0) || is_moved(index)))
      level.offset[i] = (own[axis].first - first[axis].first) / first[axis].step + (1 - scale) / 2;
  }
}

}  // namespace brickcache
