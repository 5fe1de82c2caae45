#include "cache/source/placement.h"

#include <algorithm>

#include "cache/source/header_text.h"
#include "util/text.h"

namespace brickcache {
namespace {

bool is_step(double step) {
  return std::abs(step) > 1e-30 && std::abs(step) < 1e30;
}

/// Brings the steps to the unit of x. One that has no common measure with it keeps only its direction.
void share_unit(std::array<AxisMeaning, kAxes>& zyx) {
  const std::string unit = zyx[2].unit;
  for (AxisMeaning& axis : zyx) {
    if (!is_step(axis.step) || unit_name(axis.unit) == unit_name(unit)) continue;
    const double factor = unit_length(axis.unit) / unit_length(unit);
    axis = is_step(factor) ? AxisMeaning{axis.name, axis.step * factor, axis.first * factor}
                           : AxisMeaning{axis.name, direction_of(axis.step)};
  }
}

}  // namespace

std::string declared_axes(const std::vector<AxisMeaning>& meanings) {
  std::string letters;
  for (const AxisMeaning& meaning : meanings) {
    const std::string name = lower_case(meaning.name);
    const char letter = name == "t" || name == "time"                                            ? 't'
                        : name == "c" || name == "ch" || name == "channel" || name == "channels" ? 'c'
                                                                                                 : '?';
    letters += letters.find(letter) == std::string::npos ? letter : '?';
  }
  return letters;
}

void describe_axes(VolumeInfo& info, const VolumeSpec& spec, const Axes& axes,
                   const std::vector<AxisMeaning>& meanings) {
  info.spec = spec;
  info.spec.axes = axes.names();
  info.time_points = axes.time_points();
  info.channels = axes.channels();
  std::array<AxisMeaning, kAxes> zyx;
  for (std::size_t i = 0; i < meanings.size(); ++i) {
    info.axis_names.push_back(meanings[i].name.empty() ? std::string(1, axes.names()[i])
                                                       : meanings[i].name.substr(0, 80));
    const std::size_t place = std::string_view("zyx").find(axes.names()[i]);
    if (place != std::string_view::npos) zyx[place] = meanings[i];
  }
  share_unit(zyx);
  if (std::ranges::any_of(zyx, is_step, &AxisMeaning::step)) {
    std::ranges::transform(zyx, info.spacing.emplace().begin(), [](const AxisMeaning& axis) {
      return is_step(axis.step) ? std::abs(axis.step) : NAN;
    });
    info.spacing_unit = unit_name(zyx[2].unit);
  }

  std::string order;
  for (const AxisMeaning& axis : zyx) order += lower_case(axis.name);
  if (!std::ranges::is_permutation(order, std::string_view("zyx"))) order = "zyx";
  if (!info.spacing && order == "zyx" &&
      std::ranges::none_of(zyx, [](const AxisMeaning& axis) { return axis.step < 0; }))
    return;
  Transform& transform = info.transform.emplace();
  for (std::size_t i = 0; i < kAxes; ++i) {
    auto& row = transform[std::string_view("zyx").find(order[i])];
    row[i] = zyx[i].step < 0 ? -info.voxel_shape()[i] : info.voxel_shape()[i];
    row[kAxes] = std::isfinite(zyx[i].first) ? zyx[i].first : 0;
  }
}

void set_channel_looks(VolumeInfo& info, std::vector<ChannelLook> looks) {
  constexpr std::size_t kMaxLooks = 1024;
  constexpr std::size_t kMaxLookNameBytes = 400;
  if (looks.size() != info.channels || looks.size() > kMaxLooks) return;
  for (ChannelLook& look : looks) look.name = trimmed(look.name).substr(0, kMaxLookNameBytes);
  info.channel_looks = std::move(looks);
}

void set_transform(VolumeInfo& info, const Transform& transform, const std::string& unit, const char* world) {
  std::array<double, kAxes> lengths{};
  double determinant = 0;
  for (std::size_t i = 0; i < kAxes; ++i) {
    lengths[i] = std::hypot(transform[0][i], transform[1][i], transform[2][i]);
    determinant += transform[0][i] * (transform[1][(i + 1) % 3] * transform[2][(i + 2) % 3] -
                                      transform[1][(i + 2) % 3] * transform[2][(i + 1) % 3]);
    if (!is_step(lengths[i]) || !std::isfinite(transform[i][kAxes])) return;
  }
  if (std::abs(determinant) < 1e-3 * lengths[0] * lengths[1] * lengths[2]) return;
  info.transform = transform;
  info.world = world;
  info.spacing = lengths;
  info.spacing_unit = unit_name(unit);
}

void set_value_scaling(VolumeInfo& info, double scale, double offset) {
  if (!is_step(scale)) return;
  info.value_scale = scale;
  info.value_offset = std::isfinite(offset) ? offset : 0;
}

}  // namespace brickcache
