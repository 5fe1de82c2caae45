#include "cache/source/axes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::string_view kSpatial = "zyx";

std::string infer_names(const StoredIndex& shape, std::string names) {
  if (shape.size() < 2) {
    throw Error(ErrorCode::unsupported,
                fmt::format("the array has {} axes; a volume needs 2 or more", shape.size()));
  }
  if (std::ranges::count(names, '?') < 2) names.assign(shape.size(), '?');
  auto left = static_cast<std::size_t>(std::ranges::count(names, '?'));
  // A last axis of length 1 is a channel far more often than x, so it goes first.
  for (std::size_t n = 0; n < shape.size() && left > kAxes; ++n) {
    const std::size_t i = (n + shape.size() - 1) % shape.size();
    if (shape[i] != 1 || names[i] != '?') continue;
    names[i] = '-';
    --left;
  }
  if (left > kAxes) {
    throw Error(ErrorCode::ambiguous,
                fmt::format("the array is {}, and the file does not say which axis is which: name them in "
                            "stored order, as in --axes {}",
                            stored_shape_text(shape), shape.size() == 4 ? "tzyx or --axes zyxc" : "tczyx"));
  }
  for (char& name : names) {
    if (name == '?') name = kSpatial[kAxes - left--];
  }
  return names;
}

std::string checked_names(const StoredIndex& shape, std::string names) {
  for (char& name : names) name = static_cast<char>(std::tolower(static_cast<unsigned char>(name)));
  const auto refuse = [&](const std::string& why) {
    return Error(ErrorCode::bad_request, fmt::format("--axes {} {}", names, why));
  };
  // Axes of length 1 need no name, if that leaves no doubt.
  if (std::ssize(names) < std::ssize(shape) &&
      std::ssize(names) + std::ranges::count(shape, 1U) == std::ssize(shape)) {
    for (std::size_t i = 0; i < shape.size(); ++i) names.insert(i, shape[i] == 1 ? 1 : 0, '-');
  }
  if (names.size() != shape.size()) {
    throw refuse(fmt::format("names {} axes, but the array is {}", names.size(), stored_shape_text(shape)));
  }
  std::string spatial;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == '-' && shape[i] == 1) continue;
    if (std::string_view("tczyx").find(names[i]) == std::string_view::npos || names.find(names[i]) != i) {
      throw refuse("must be made of the letters t, c, z, y and x, each used once at most");
    }
    if (kSpatial.find(names[i]) != std::string_view::npos) spatial += names[i];
  }
  if (spatial != "zyx" && spatial != "yx") {
    throw refuse("must have z, y and x in that order: voxels are served as stored, slowest axis first");
  }
  return names;
}

}  // namespace

std::string stored_shape_text(const StoredIndex& shape) {
  return shape.empty() ? "a scalar" : fmt::format("{}", fmt::join(shape, " x "));
}

Axes separate_volumes(const VolumeSpec& spec, std::uint64_t time_points, std::uint64_t channels) {
  if (!spec.axes.empty() && spec.axes != "tczyx")
    throw Error(ErrorCode::bad_request, "the file says which axis is which: leave out --axes");
  return {{time_points, channels, 2, 2, 2}, spec, "tc???"};
}

Axes::Axes(const StoredIndex& shape, const VolumeSpec& spec, const std::string& declared)
    : shape_(shape),
      names_(spec.axes.empty() ? infer_names(shape, declared) : checked_names(shape, spec.axes)),
      origin_(shape.size(), 0) {
  const auto choose = [&](char name, const char* what, std::uint64_t index) {
    if (index >= length_of(name)) {
      throw Error(ErrorCode::bad_request,
                  fmt::format("there is no {} {}: the last is {}", what, index, length_of(name) - 1));
    }
    if (index > 0) origin_[names_.find(name)] = index;
  };
  choose('t', "time point", spec.time);
  choose('c', "channel", spec.channel);
  for (std::size_t i = 0; i < kAxes; ++i) spatial_[i] = names_.find(kSpatial[i]);
}

std::uint64_t Axes::length_of(char name) const {
  const std::size_t axis = names_.find(name);
  return axis == std::string::npos ? 1 : shape_[axis];
}

VoxelCoord Axes::spatial(const StoredIndex& values, std::int64_t absent) const {
  return VoxelCoord::per_axis([&](int i) {
    const std::size_t axis = spatial_[static_cast<std::size_t>(i)];
    return axis == std::string::npos
               ? absent
               : static_cast<std::int64_t>(std::min<std::uint64_t>(values[axis], INT64_MAX));
  });
}

StoredIndex Axes::with_spatial(StoredIndex index, VoxelCoord values) const {
  for (int i = 0; i < kAxes; ++i) {
    const std::size_t axis = spatial_[static_cast<std::size_t>(i)];
    if (axis != std::string::npos) index[axis] = static_cast<std::uint64_t>(values[i]);
  }
  return index;
}

}  // namespace brickcache
