#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "cache/source/hdf5/layouts.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// From a dataset of coordinates. Ones that are not evenly spaced give only a direction.
void take_coordinates(hid_t dataset, std::uint64_t length, AxisMeaning& axis) {
  std::vector<double> values = hdf5_values(dataset);
  // NeXus may give the edges of the bins.
  const bool edges = values.size() == length + 1;
  if ((values.size() != length && !edges) || values.size() < 2) return;
  const double scale = hdf5_number(dataset, "scale_factor", 1);
  const double offset = hdf5_number(dataset, "add_offset", 0);
  for (double& value : values) value = value * scale + offset;
  const double step = (values.back() - values.front()) / static_cast<double>(values.size() - 1);
  // They may have been rounded to float32.
  const double slack =
      std::min(0.01 * std::abs(step) + 0x1p-22 * std::abs(values.back()), std::abs(step) / 2);
  const bool even = std::ranges::adjacent_find(values, [&](double a, double b) {
                      return !(std::abs(b - a - step) <= slack);
                    }) == values.end();
  axis.step = even ? step : direction_of(step);
  axis.first = values.front() + (edges ? step / 2 : 0);
  axis.unit = hdf5_text(dataset, "units");
  if (hdf5_text(dataset, "axis") == "T" || axis.unit.find(" since ") != std::string::npos) axis.name = "time";
  if (lower_case(hdf5_text(dataset, "positive")) == "down")
    axis = {axis.name, -axis.step, -axis.first, axis.unit};
}

void take_dimension_scales(const Hdf5Array& array, const StoredIndex& shape, std::vector<AxisMeaning>& axes) {
  const std::vector<Hdf5Id> scales = dimension_scales(array);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const hid_t scale = scales[i].get();
    if (scale == 0) continue;
    axes[i].name = std::filesystem::path(hdf5_object_name(scale)).filename();
    if (!hdf5_text(scale, "NAME").starts_with("This is a netCDF dimension but"))
      take_coordinates(scale, shape[i], axes[i]);
  }
}

void take_axistags(const Hdf5Array& array, std::vector<AxisMeaning>& axes) {
  const auto tags = nlohmann::json::parse(hdf5_text(array.dataset.get(), "axistags"), nullptr, false);
  if (!tags.contains("axes") || !tags["axes"].is_array() || tags["axes"].size() != axes.size()) return;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const nlohmann::json& tag = tags["axes"][i];
    if (tag.contains("key") && tag["key"].is_string()) axes[i].name = tag["key"];
    if (tag.contains("resolution") && tag["resolution"].is_number()) axes[i].step = tag["resolution"];
  }
}

void take_nexus_axes(const Hdf5File& file, const Hdf5Array& array, std::vector<AxisMeaning>& axes) {
  const std::filesystem::path group = std::filesystem::path("/" + array.name).parent_path();
  std::vector<std::string> names = hdf5_texts(array.dataset.get(), "axes");
  if (names.empty()) names = hdf5_texts(file.open(group).get(), "axes");
  if (names.size() == 1) names = words_of(std::string(names[0]), ":,[] ");
  for (std::size_t i = 0; i < axes.size() && names.size() == axes.size(); ++i) {
    if (names[i] == "." || names[i].empty()) continue;
    axes[i].name = names[i];
    const std::string name = group / names[i];
    // Only from the array's own file, so that a lost link to its coordinates costs no voxels.
    H5L_info_t link{};
    if (H5Lget_info(file.id(), name.c_str(), &link, H5P_DEFAULT) >= 0 && link.type == H5L_TYPE_HARD)
      take_coordinates(file.open(name).get(), array.shape[i], axes[i]);
  }
}

}  // namespace

std::vector<Hdf5Id> dimension_scales(const Hdf5Array& array) {
  const hid_t dataset = array.dataset.get();
  std::vector<Hdf5Id> scales(array.shape.size());
  if (H5Aexists(dataset, "DIMENSION_LIST") <= 0) return scales;
  const Hdf5Id attribute = hdf5_own(H5Aopen(dataset, "DIMENSION_LIST", H5P_DEFAULT), "read its dimensions");
  const Hdf5Id space = hdf5_own(H5Aget_space(attribute.get()), "read its dimensions");
  const Hdf5Id type = hdf5_own(H5Tvlen_create(H5T_STD_REF_OBJ), "read its dimensions");
  std::vector<hvl_t> lists(scales.size());
  if (H5Sget_simple_extent_npoints(space.get()) != std::ssize(scales) ||
      H5Aread(attribute.get(), type.get(), lists.data()) < 0)
    return scales;
  const Handle<void*> reclaim(
      lists.data(), [&](void* data) { H5Dvlen_reclaim(type.get(), space.get(), H5P_DEFAULT, data); });
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const hid_t opened =
        lists[i].len == 0 ? -1 : H5Rdereference2(dataset, H5P_DEFAULT, H5R_OBJECT, lists[i].p);
    if (opened >= 0) scales[i] = hdf5_own(opened, "read its dimensions");
  }
  return scales;
}

std::vector<AxisMeaning> hdf5_axes(const Hdf5File& file, const Hdf5Array& array, const StoredIndex& shape) {
  std::vector<AxisMeaning> axes(array.shape.size());
  take_nexus_axes(file, array, axes);
  take_dimension_scales(array, shape, axes);
  take_axistags(array, axes);
  const std::vector<std::string> labels = hdf5_texts(array.dataset.get(), "DIMENSION_LABELS");
  for (std::size_t i = 0; i < axes.size() && labels.size() == axes.size(); ++i) {
    if (!labels[i].empty()) axes[i].name = labels[i];
  }
  return axes;
}

std::string nexus_signal(const Hdf5File& file, const std::vector<std::string>& candidates) {
  std::string group = "/";
  for (int depth = 0; depth < 8; ++depth) {
    const Hdf5Id opened = file.open(group);
    if (const std::string signal = hdf5_text(opened.get(), "signal"); !signal.empty()) return group + signal;
    const std::string next = hdf5_text(opened.get(), "default");
    if (next.empty() || !file.has(group + next)) break;
    group += next + "/";
  }
  std::vector<std::string> signals;
  for (const std::string& name : candidates) {
    const std::filesystem::path path = "/" + name;
    try {
      // Older files mark the array itself.
      const Hdf5Id dataset = file.open(name);
      if (hdf5_text(file.open(path.parent_path()).get(), "signal") == path.filename() ||
          hdf5_text(dataset.get(), "signal") == "1" ||
          hdf5_numbers(dataset.get(), "signal") == std::vector{1.0})
        signals.push_back(name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost link is no default, and the listing
                              // tells why.
    }
  }
  return signals.size() == 1 ? signals[0] : "";
}

}  // namespace brickcache
