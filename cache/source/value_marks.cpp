#include "cache/source/value_marks.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "cache/source/header_text.h"
#include "util/text.h"

namespace brickcache {
namespace {

double one_number(const AttributeTexts& attribute, const char* name, double otherwise, bool of_cf) {
  const std::vector<std::string> texts = attribute(name);
  // Others write a pyramid's factor for each axis under such a name.
  if (texts.empty() || (texts.size() > 1 && !of_cf)) return otherwise;
  const double number = number_in(texts[0], name);
  if (!std::isfinite(number) || std::ranges::count(texts, texts[0]) != std::ssize(texts)) {
    throw Error(ErrorCode::unreadable, fmt::format("its {} is '{}', which is not one number", name,
                                                   fmt::format("{}", fmt::join(texts, ", ")).substr(0, 80)));
  }
  return number;
}

std::vector<double> markers_in(const AttributeTexts& attribute, const char* name) {
  std::vector<double> numbers;
  for (const std::string& each : attribute(name)) {
    double number = NAN;
    const std::string_view text = trimmed(each);
    // No voxel equals a word. And xarray writes a _FillValue of NaN beside the marker that the data came
    // with.
    if (std::from_chars(text.begin(), text.end(), number).ptr == text.end() && !std::isnan(number))
      numbers.push_back(number);
  }
  return numbers;
}

/// NetCDF's way to keep numbers in a type of the other sign.
StoredType type_as_meant(StoredType stored, const AttributeTexts& attribute) {
  const std::vector<std::string> said = attribute("_Unsigned");
  const std::string is_unsigned = said.empty() ? "" : lower_case(trimmed(said[0]));
  const char kind = stored.half ? 'f' : traits_of(stored.type).kind;
  if (is_unsigned == "true" && kind == 'i') return stored_type('u', stored.width(), stored.big_endian);
  if (is_unsigned == "false" && kind == 'u') return stored_type('i', stored.width(), stored.big_endian);
  return stored;
}

/// What a voxel that was written as this number is served as.
double as_served(double marker, VoxelType stored, VoxelType meant) {
  // It may have been written with more digits than voxels have.
  if (stored == VoxelType::float32 && std::abs(marker) < 0x1.ffffffp127) return static_cast<float>(marker);
  if (meant == stored) return marker;
  const double span = std::ldexp(1, 8 * static_cast<int>(width_of(stored)));
  if (traits_of(meant).kind == 'u') return marker < 0 ? marker + span : marker;
  return marker >= span / 2 ? marker - span : marker;
}

}  // namespace

StoredType apply_value_marks(VolumeInfo& info, StoredType stored, const AttributeTexts& attribute,
                             double fill, bool of_netcdf_or_xarray) {
  info.value_scale = one_number(attribute, "scale_factor", 1, of_netcdf_or_xarray);
  info.value_offset = one_number(attribute, "add_offset", 0, of_netcdf_or_xarray);
  std::vector<double> given = markers_in(attribute, "_FillValue");
  const bool names_its_fill = !given.empty();
  std::ranges::copy(markers_in(attribute, "missing_value"), std::back_inserter(given));
  if (!names_its_fill && !std::isnan(fill)) given.push_back(fill);

  const StoredType meant = type_as_meant(stored, attribute);
  std::vector<double> markers;
  for (const double number : given) {
    const double marker = as_served(number, stored.type, meant.type);
    if (std::ranges::count(markers, marker) == 0) markers.push_back(marker);
    if (markers.size() > 2) {
      throw Error(
          ErrorCode::unsupported,
          fmt::format(
              "its fill value and missing_value mark no data with {}: more than two are not supported",
              fmt::join(markers, ", ")));
    }
  }
  markers.resize(2, NAN);
  info.missing_value = markers[0];
  info.other_missing_value = markers[1];
  return meant;
}

}  // namespace brickcache
