// The options of `render` that say how the picture looks.
#pragma once

#include <map>

#include "tools/common/region.h"
#include "tools/render/look.h"
#include "util/command_line.h"
#include "util/text.h"

namespace brickcache {

inline void add_look_options(CLI::App& command, Look& look) {
  const auto refuse = [](const std::string& text, const std::string& wanted) {
    return Error(ErrorCode::bad_request, "'" + text + "' is not " + wanted);
  };
  const auto add_number = [&](const char* name, auto& number, const char* help) {
    add_parsed(command, name, "NUMBER", help,
               [&number](const std::string& text) { number = parse_number(text); });
  };
  const auto add_factor = [&](const char* name, auto& factor, const char* help) {
    add_parsed(command, name, "FACTOR", help, [&factor, refuse](const std::string& text) {
      const float number = parse_number(text);
      if (number < 0.01F || number > 1e6F) throw refuse(text, "from 0.01 to 1000000");
      factor = number;
    });
  };

  add_parsed(command, "--mode", "composite|mip|iso|slice", "How to draw it (default: composite)",
             [&look, refuse](const std::string& text) {
               using enum RenderMode;
               const std::map<std::string, RenderMode> modes{
                   {"composite", composite}, {"mip", maximum}, {"iso", isosurface}, {"slice", slice}};
               if (!modes.contains(text)) throw refuse(text, "composite, mip, iso or slice");
               look.mode = modes.at(text);
             });
  add_parsed(command, "--size", "WIDTHxHEIGHT", "In pixels (default: 960x720)",
             [&look, refuse](const std::string& text) {
               const auto sides = split_at(text, 'x');
               if (sides.size() != 2) throw refuse(text, "of the form 1920x1080");
               const std::int64_t width = parse_count(sides[0]);
               const std::int64_t height = parse_count(sides[1]);
               if (std::min(width, height) < 1 || std::max(width, height) > 16384)
                 throw refuse(text, "from 1 to 16384 pixels a side");
               look.width = static_cast<int>(width);
               look.height = static_cast<int>(height);
             });
  add_number("--azimuth", look.azimuth, "Degrees about y; 0 looks along z (default: 35, or 0 for a slice)");
  add_number("--elevation", look.elevation, "Degrees from above (default: 25, or 0 for a slice)");
  add_factor("--zoom", look.zoom, "Move this many times closer (default: 1)");
  add_parsed(command, "--center", "Z,Y,X",
             "The voxel to look at, and that a slice goes through (default: the middle)",
             [&look](const std::string& text) {
               const auto [z, y, x] = parse_triple(text);
               look.centre = {z, y, x};
             });
  add_parsed(command, "--window", "LO:HI",
             "The values from black to white (default: from a sample of the volume)",
             [&look, refuse](const std::string& text) {
               const auto ends = split_at(text, ':');
               if (ends.size() != 2 || parse_number(ends[0]) >= parse_number(ends[1]))
                 throw refuse(text, "a lower and a higher value, as in 0:255");
               look.window = {parse_number(ends[0]), parse_number(ends[1])};
             });
  add_number("--iso", look.iso, "The isosurface's value (default: between the dark and the bright voxels)");
  add_parsed(command, "--transfer", "VALUE:RRGGBB:OPACITY,...", "The colours and opacities to composite",
             [&look](const std::string& text) { look.transfer = parse_transfer(text); });
  add_factor("--density", look.density, "Multiply all opacities (default: 1)");
  add_factor("--step", look.step_voxels,
             "Voxels from one sample to the next (default: 0.5, or less for a small subject)");
  command.add_flag("!--no-shading", look.lit, "Composite without lighting");
  command.add_flag("!--no-skipping", look.skipping,
                   "Load and sample invisible bricks too; the picture is the same");
}

}  // namespace brickcache
