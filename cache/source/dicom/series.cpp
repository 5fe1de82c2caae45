#include "cache/source/dicom/series.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>

#include "proto/error.h"

namespace brickcache {
namespace {

using Frames = std::vector<FrameRef>;

constexpr double kSamePlaceMillimeters = 1e-3;
constexpr const char* kCloseGaps =
    "--close-gaps takes the slices that are there, in order, with no spacing between them";

bool is_placed(const FrameRef& frame) {
  return frame->position && frame->directions;
}

PatientVector position_of(const FrameRef& frame) {
  return frame->position.value_or(PatientVector());
}

std::array<PatientVector, 2> directions_of(const FrameRef& frame) {
  return frame->directions.value_or(std::array<PatientVector, 2>());
}

/// Numbers are rounded when they are written, and not always the same way. They may move the far corner by
/// half a pixel.
bool are_alike(const FrameRef& one, const FrameRef& other) {
  const double slack = 0.5 / std::max({one.file->format.rows, one.file->format.columns, 256U});
  const auto near = [&](double a, double b) { return std::abs(a - b) <= slack; };
  const auto near_in_size = [&](double a, double b) {
    return std::abs(a - b) <= slack * a || a == b || (std::isnan(a) && std::isnan(b));
  };
  const auto format = [](const FrameRef& frame) {
    const FrameFormat& own = frame.file->format;
    return std::tie(own.rows, own.columns, own.samples, own.photometric);
  };
  return format(one) == format(other) && is_placed(one) == is_placed(other) &&
         std::ranges::equal(one->pixel_size, other->pixel_size, near_in_size) &&
         std::ranges::equal(directions_of(one)[0], directions_of(other)[0], near) &&
         std::ranges::equal(directions_of(one)[1], directions_of(other)[1], near);
}

/// The frames at each position, ascending along the normal.
std::vector<Frames> by_position(Frames frames) {
  const PatientVector normal = normal_of(directions_of(frames[0]));
  const auto height = [&](const FrameRef& frame) { return dot(position_of(frame), normal); };
  std::ranges::sort(frames, {}, height);
  std::vector<Frames> places;
  for (const FrameRef& frame : frames) {
    if (places.empty() || height(frame) - height(places.back()[0]) > kSamePlaceMillimeters)
      places.emplace_back();
    places.back().push_back(frame);
  }
  return places;
}

std::vector<Frames> split_series(const Frames& series) {
  constexpr std::size_t kMaxStacks = 1000;
  std::vector<Frames> alike;
  for (const FrameRef& frame : series) {
    // Nothing says how the frames of one such file lie to those of another.
    const auto found = std::ranges::find_if(alike, [&](const Frames& each) {
      return are_alike(each[0], frame) && (is_placed(frame) || each[0].file == frame.file ||
                                           (!frame.file->stands_alone && !each[0].file->stands_alone));
    });
    (found == alike.end() ? alike.emplace_back() : *found).push_back(frame);
    if (alike.size() > kMaxStacks)
      throw Error(ErrorCode::over_limit,
                  fmt::format("one series has images of more than {} shapes and orientations", kMaxStacks));
  }
  std::multimap<std::size_t, Frames, std::greater<>> by_size;
  for (const Frames& frames : alike) {
    const bool repeats = is_placed(frames[0]) && by_position(frames).size() < frames.size();
    std::map<std::string, Frames> contrasts;
    for (const FrameRef& frame : frames) contrasts[repeats ? frame->contrast : ""].push_back(frame);
    for (auto& [contrast, own] : contrasts) by_size.emplace(own.size(), own);
  }
  std::vector<Frames> stacks;
  stacks.reserve(by_size.size());
  for (auto& [size, frames] : by_size) stacks.push_back(std::move(frames));
  return stacks;
}

std::string name_of_frame(const FrameRef& frame) {
  const std::string name = std::filesystem::path(frame.file->path).filename();
  return frame.file->frames.size() == 1 ? name : fmt::format("frame {} of {}", frame.index + 1, name);
}

auto order_in_time(const FrameRef& frame) {
  return std::tie(frame->time_point, frame->acquisition, frame->trigger_time, frame->indices, frame->instance,
                  frame.index);
}

/// The phases of a cine series have only their trigger times, which stretch with the pulse from one place to
/// the next. A lost phase doubles an interval, or moves the start by a whole one.
bool have_same_phases(const Frames& one, const Frames& other) {
  const auto interval = [](const Frames& place, std::size_t t) {
    return place[t]->trigger_time - place[t - 1]->trigger_time;
  };
  const auto is_cine = [&](const Frames& place) {
    return place.size() > 1 && place[0]->time_point == place.back()->time_point &&
           place[0]->acquisition == place.back()->acquisition &&
           place[0]->diffusion == place.back()->diffusion && interval(place, 1) > 0;
  };
  if (!is_cine(one) || !is_cine(other)) return true;
  for (std::size_t t = 1; t < one.size(); ++t) {
    const std::pair intervals{interval(one, t), interval(other, t)};
    if (intervals.first > 1.7 * intervals.second || intervals.second > 1.7 * intervals.first) return false;
  }
  const double shift = one[0]->trigger_time / interval(one, 1) - other[0]->trigger_time / interval(other, 1);
  return std::abs(std::abs(shift) - 1) > 0.02;
}

/// The nth frame of each place makes the nth time point. Throws if two of them cannot be of one.
std::vector<Frames> across_places(const std::vector<Frames>& places) {
  if (const auto last = std::ranges::adjacent_find(places, std::not_fn(have_same_phases));
      last != places.end())
    throw Error(
        ErrorCode::ambiguous,
        fmt::format("the trigger times at the positions of {} and {} do not match: images are missing",
                    name_of_frame(last[0][0]), name_of_frame(last[1][0])));
  std::vector<Frames> times(places[0].size());
  for (std::size_t t = 0; t < times.size(); ++t) {
    for (const Frames& place : places) times[t].push_back(place[t]);
  }
  const auto breaks = [](const Frames& slices, bool by_acquisition) {
    return std::ranges::adjacent_find(slices, [&](const FrameRef& one, const FrameRef& next) {
      const auto near = [](double a, double b) {
        return std::abs(a - b) <= 1e-3 * std::max(std::abs(a), 1.0);
      };
      return one->time_point != next->time_point ||
             (by_acquisition && one->acquisition != next->acquisition) ||
             !std::ranges::equal(one->diffusion, next->diffusion, near);
    });
  };
  // Some scanners number each slice's acquisition.
  const bool by_acquisition =
      std::ranges::any_of(times, [&](const Frames& slices) { return breaks(slices, true) == slices.end(); });
  for (const Frames& slices : times) {
    if (const auto last = breaks(slices, by_acquisition); times.size() > 1 && last != slices.end())
      throw Error(ErrorCode::ambiguous,
                  fmt::format("{} and {} should be of one time point, and are not: images are missing",
                              name_of_frame(last[0]), name_of_frame(last[1])));
  }
  return times;
}

/// Frames at one position are its time points.
std::vector<Frames> as_time_points(std::vector<Frames> places) {
  const auto by_diffusion = [](const FrameRef& frame) {
    return std::tuple_cat(std::tie(frame->diffusion), order_in_time(frame));
  };
  for (Frames& place : places) {
    std::ranges::sort(place, {}, by_diffusion);
    if (const auto twin = std::ranges::adjacent_find(place, {}, by_diffusion); twin != place.end()) {
      throw Error(
          ErrorCode::ambiguous,
          fmt::format("{} and {} are at the same place and time. If one is a copy, move it out of the folder",
                      name_of_frame(twin[0]), name_of_frame(twin[1])));
    }
  }
  if (const auto [fewest, most] = std::ranges::minmax_element(places, {}, &Frames::size);
      fewest->size() != most->size()) {
    throw Error(
        ErrorCode::ambiguous,
        fmt::format(
            "{} images are at the position of {}, but {} at that of {}: some are missing, or do not belong",
            most->size(), name_of_frame(most->front()), fewest->size(), name_of_frame(fewest->front())));
  }
  std::vector<Frames> as_acquired = places;
  for (Frames& place : as_acquired) std::ranges::sort(place, {}, order_in_time);
  try {
    return across_places(as_acquired);
  } catch (const Error&) {
    // Philips numbers the images of a diffusion series in any order.
    return across_places(places);
  }
}

/// From one slice to the next, which is off the normal if the gantry was tilted. Throws unless all lie where
/// that puts them.
PatientVector even_step(const std::vector<Frames>& times) {
  const Frames& slices = times[0];
  const PatientVector normal = normal_of(directions_of(slices[0]));
  const PatientVector first = position_of(slices[0]);
  const double claimed = std::abs(slices[0]->slice_step);
  PatientVector step{};
  for (std::size_t i = 0; i < step.size(); ++i) {
    step[i] = slices.size() == 1
                  ? normal[i] * (claimed > 0 ? claimed : 1)
                  : (position_of(slices.back())[i] - first[i]) / static_cast<double>(slices.size() - 1);
  }
  std::vector<double> gaps(slices.size() - 1);
  for (std::size_t z = 0; z < gaps.size(); ++z)
    gaps[z] = dot(position_of(slices[z + 1]), normal) - dot(position_of(slices[z]), normal);
  // Two slices have no other gap to compare theirs with.
  if (const double steps = gaps.size() == 1 && !slices[0]->step_is_thickness ? gaps[0] / claimed : 0;
      steps > 1.5 && std::abs(steps - std::round(steps)) < 0.02)
    throw Error(
        ErrorCode::ambiguous,
        fmt::format("a slice is missing: {} and {} are {:.4g} mm apart, and claim a spacing of {:.4g} mm. {}",
                    name_of_frame(slices[0]), name_of_frame(slices[1]), gaps[0], claimed, kCloseGaps));
  for (const Frames& each : times) {
    for (std::size_t z = 0; z < each.size(); ++z) {
      PatientVector error = position_of(each[z]);
      for (std::size_t i = 0; i < error.size(); ++i) error[i] -= first[i] + static_cast<double>(z) * step[i];
      // Positions may have been rounded.
      if (std::abs(dot(error, normal)) > dot(step, normal) / 10 && !gaps.empty()) {
        const auto [narrowest, widest] = std::ranges::minmax_element(gaps);
        const auto before = static_cast<std::size_t>(widest - gaps.begin());
        throw Error(ErrorCode::ambiguous,
                    fmt::format("a slice is missing, or the spacing is uneven: {} and {} are {:.4g} mm "
                                "apart, and others {:.4g} mm. {}",
                                name_of_frame(slices[before]), name_of_frame(slices[before + 1]), *widest,
                                *narrowest, kCloseGaps));
      }
      const auto [row, column] = directions_of(slices[0]);
      if (std::abs(dot(error, row)) > std::fmax(each[z]->pixel_size[1] / 2, 0.01) ||
          std::abs(dot(error, column)) > std::fmax(each[z]->pixel_size[0] / 2, 0.01))
        throw Error(ErrorCode::ambiguous, fmt::format("{} lies to one side of the other slices. {}",
                                                      name_of_frame(each[z]), kCloseGaps));
    }
  }
  return step;
}

/// Without positions, a file's frames keep their order, and files take that of their numbers.
Frames in_numbered_order(Frames frames, bool close_gaps) {
  std::ranges::sort(frames, {},
                    [](const FrameRef& frame) { return std::pair(frame->instance, frame.index); });
  for (std::size_t i = 1; i < frames.size(); ++i) {
    const double step = frames[i]->instance - frames[i - 1]->instance;
    if (frames[i].file == frames[i - 1].file || step == 1 || (step > 0 && close_gaps)) continue;
    throw Error(
        ErrorCode::ambiguous,
        fmt::format("its images have no positions, and the numbers of {} and {} do not follow each other{}{}",
                    name_of_frame(frames[i - 1]), name_of_frame(frames[i]), step > 0 ? ". " : "",
                    step > 0 ? kCloseGaps : ""));
  }
  return frames;
}

}  // namespace

std::vector<DicomStack> stacks_of(const std::vector<std::shared_ptr<const DicomFile>>& files) {
  std::map<std::string, Frames> by_uid;
  for (const auto& file : files) {
    if (file->frames.empty()) continue;
    // Anonymisers may leave the UID empty.
    Frames& series = by_uid[file->series.empty() ? std::to_string(file->series_number) : file->series];
    for (std::size_t index = 0; index < file->frames.size(); ++index) series.push_back({file, index});
  }
  std::map<std::pair<std::int64_t, std::string>, std::vector<Frames>> by_number;
  for (const auto& [uid, series] : by_uid)
    std::ranges::move(
        split_series(series),
        std::back_inserter(by_number[{series[0].file->series_number, series[0].file->modality}]));
  std::vector<DicomStack> stacks;
  for (auto& [key, parts] : by_number) {
    const auto& [number, modality] = key;
    for (std::size_t i = 0; i < parts.size(); ++i)
      stacks.push_back({fmt::format("{}-{}{}", modality.empty() ? "series" : modality, number,
                                    parts.size() > 1 ? fmt::format(".{}", i + 1) : ""),
                        std::move(parts[i])});
  }
  return stacks;
}

DicomVolume::DicomVolume(std::vector<FrameRef> stack, bool close_gaps)
    : slice_step(close_gaps ? NAN : std::abs(stack[0]->slice_step)) {
  const FrameRef any = stack[0];
  if (any.file->frames_are_times && !is_placed(any)) {
    for (const FrameRef& frame : stack) times.push_back({frame});
    return;
  }
  if (!is_placed(any)) {
    times = {in_numbered_order(std::move(stack), close_gaps)};
    if (times[0].size() > 1)
      note =
          "Its slices have no positions, so they are in the order of their numbers, and its sides are "
          "unknown.";
    return;
  }
  times = as_time_points(by_position(std::move(stack)));
  PatientVector step{};
  try {
    step = even_step(times);
  } catch (const Error&) {
    if (!close_gaps) throw;
    note = "Its slices are not evenly spaced, so it has no place in the body.";
    return;
  }
  const auto [row, column] = directions_of(any);
  const auto side = [&](std::size_t i) { return any->pixel_size[i]; };
  Transform& matrix = transform.emplace();
  for (std::size_t i = 0; i < kAxes; ++i)
    matrix[2 - i] = {step[i], column[i] * side(0), row[i] * side(1), position_of(times[0][0])[i]};
  slice_step = std::sqrt(dot(step, step));
}

void DicomVolume::take_times_as_slices() {
  for (const Frames& later : std::span(times).subspan(1)) times[0].push_back(later[0]);
  times.resize(1);
  transform.reset();
  slice_step = NAN;
}

}  // namespace brickcache
