#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/cli/commands.h"
#include "tools/common/terminal_text.h"

namespace brickcache {
namespace {

using Json = nlohmann::ordered_json;

template <class Unit>
Json json_of(Coord<Unit> coord) {
  return {coord.z, coord.y, coord.x};
}

void print_json(const OpenLevel& level) {
  const VolumeInfo& info = level.volume.info();
  Json levels = Json::array();
  for (const LevelInfo& each : info.levels) {
    levels.push_back({{"shape", json_of(each.shape)},
                      {"chunk", each.chunk ? json_of(*each.chunk) : Json()},
                      {"scale", each.scale},
                      {"offset", each.offset},
                      {"derived", each.derived},
                      {"bricks", json_of(level.brick().covering(each.box()).hi)}});
  }
  const Json json{{"path", shown_path(info.spec.path)},
                  {"format", info.format},
                  {"array", info.spec.array},
                  {"arrays", info.arrays},
                  {"axes", info.spec.axes},
                  {"axis_names", info.axis_names},
                  {"shape", json_of(level.info().shape)},
                  {"dtype", traits_of(info.type).name},
                  {"spacing", info.spacing ? Json(*info.spacing) : Json()},
                  {"spacing_unit", info.spacing ? Json(info.spacing_unit) : Json()},
                  {"transform", info.transform ? Json(*info.transform) : Json()},
                  {"world", info.world.empty() ? Json() : Json(info.world)},
                  {"note", info.note.empty() ? Json() : Json(info.note)},
                  {"value_scale", info.value_scale},
                  {"value_offset", info.value_offset},
                  {"missing_value", info.missing_value},
                  {"other_missing_value", info.other_missing_value},
                  {"time_points", info.time_points},
                  {"channels", info.channels},
                  {"codec", info.codec},
                  {"brick", level.brick().size},
                  {"ghost", level.brick().ghost},
                  {"levels", levels}};
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void print_text(const OpenLevel& level) {
  const VolumeInfo& info = level.volume.info();
  const auto row = [](const std::string& name, const std::string& value) {
    fmt::print("{:<9}{}\n", name, terminal_text(value));
  };
  row("file", fmt::format("{} ({})", shown_path(info.spec.path), info.format));
  if (!info.spec.array.empty()) row("array", info.spec.array);
  if (info.arrays.size() > 1) row("arrays", fmt::format("{}", fmt::join(info.arrays, ", ")));
  row("axes", fmt::format("{}, read as {}", fmt::join(info.axis_names, ", "), info.spec.axes));
  row("shape",
      fmt::format("{} (z, y, x), {}", shape_text(level.info().shape),
                  size_text(static_cast<std::uint64_t>(level.info().shape.product()) * level.width())));
  row("dtype", std::string(traits_of(info.type).name));
  if (info.time_points > 1)
    row("time", fmt::format("{} (the file has 0 to {})", info.spec.time, info.time_points - 1));
  if (info.channels > 1)
    row("channel", fmt::format("{} (the file has 0 to {})", info.spec.channel, info.channels - 1));
  std::string spacing;
  for (std::size_t i = 0; i < kAxes && info.spacing; ++i)
    spacing += (i > 0 ? " x " : "") +
               (std::isnan((*info.spacing)[i]) ? "unknown" : fmt::format("{:g}", (*info.spacing)[i]));
  row("spacing", !info.spacing ? "not given"
                               : fmt::format("{}{}{}{}", spacing, info.spacing_unit.empty() ? "" : " ",
                                             info.spacing_unit, level.index > 0 ? ", at level 0" : ""));
  if (const auto& transform = info.transform) {
    for (std::size_t i = 0; i < kAxes; ++i) {
      const auto [z, y, x, one] = (*transform)[i];
      row(i == 0   ? "world"
          : i == 1 ? info.world
                   : "",
          fmt::format("{} = {:g} z {:+g} y {:+g} x {:+g}", "ZYX"[i], z + 0.0, y + 0.0, x + 0.0, one + 0.0));
    }
  }
  if (info.value_scale != 1 || info.value_offset != 0)
    row("values", fmt::format("stored * {:g} {:+g}", info.value_scale, info.value_offset));
  for (const double marker : {info.missing_value, info.other_missing_value}) {
    if (!std::isnan(marker)) row("missing", fmt::format("{:g}, as stored", marker));
  }
  if (!info.note.empty()) row("note", info.note);
  row("codec", info.codec);
  for (std::size_t i = 0; i < info.levels.size(); ++i) {
    const LevelInfo& each = info.levels[i];
    row(fmt::format("level {}", i),
        fmt::format("{}, {}, {} bricks of {}", shape_text(each.shape),
                    each.derived ? fmt::format("derived at {:g}", fmt::join(each.scale, " x "))
                    : each.chunk ? "chunks of " + shape_text(*each.chunk)
                                 : "not chunked",
                    shape_text(level.brick().covering(each.box()).hi), level.brick().size));
  }
}

}  // namespace

void run_info(const VolumeCall& call, bool json) {
  (json ? print_json : print_text)(OpenLevel(call));
}

}  // namespace brickcache
