#include "proto/volume.h"

#include <algorithm>
#include <cmath>

namespace brickcache {

bool is_url(std::string_view path) {
  return path.starts_with("http://") || path.starts_with("https://") || path.starts_with("s3://");
}

std::string shown_path(const std::string& path) {
  if (!is_url(path)) return path;
  std::string shown = path;
  const std::size_t host = shown.find("//") + 2;
  // A password may have any character in it, so all before the last @ goes.
  if (const std::size_t at = shown.rfind('@'); at != std::string::npos) {
    const bool in_query = shown.find('?') < at && shown.find('/', host) < shown.find('?');
    if (!in_query) shown.erase(host, at + 1 - host);
  }
  return shown.substr(0, shown.find_first_of("?#"));
}

std::array<double, kAxes> VolumeInfo::voxel_shape() const {
  std::array sides = spacing.value_or(std::array{1.0, 1.0, 1.0});
  const double shortest = std::fmin(std::fmin(sides[0], sides[1]), sides[2]);
  std::ranges::replace_if(
      sides, [](double side) { return std::isnan(side); }, std::isnan(shortest) ? 1 : shortest);
  return sides;
}

}  // namespace brickcache
