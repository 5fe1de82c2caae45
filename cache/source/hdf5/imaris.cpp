// Imaris 5: an array for each level, time point and channel, padded to whole chunks. Its numbers are text.
#include <fmt/format.h>

#include <sstream>

#include "cache/source/hdf5/layouts.h"
#include "cache/source/header_text.h"

namespace brickcache {

namespace {

/// A colour is three numbers from 0 to 1.
std::vector<ChannelLook> imaris_looks(const Hdf5File& file, std::uint64_t channels) {
  std::vector<ChannelLook> looks;
  while (looks.size() < channels && file.has("DataSetInfo")) {
    const std::string name = fmt::format("DataSetInfo/Channel {}", looks.size());
    if (!file.has(name)) break;
    const Hdf5Id group = file.open(name);
    ChannelLook& look = looks.emplace_back(ChannelLook{hdf5_text(group.get(), "Name")});
    std::string color = hdf5_text(group.get(), "Color");
    std::ranges::replace(color, ',', '.');
    std::istringstream numbers(color);
    if (double red = 0, green = 0, blue = 0; numbers >> red >> green >> blue) {
      const auto byte = [](double share) {
        return static_cast<std::uint32_t>(std::lround(255 * std::clamp(share, 0.0, 1.0)));
      };
      look.color = byte(red) << 16 | byte(green) << 8 | byte(blue);
    }
  }
  return looks;
}

}  // namespace

std::optional<Source> open_imaris(const Opening& opening, const Hdf5File& file) {
  if (!file.has("DataSet") || !file.has("DataSet/ResolutionLevel 0")) return std::nullopt;
  const VolumeSpec& spec = opening.spec;
  const auto count = [&](const std::string& group, const char* stem) {
    return static_cast<std::uint64_t>(std::ranges::count_if(
        file.children(group), [&](const std::string& name) { return name.starts_with(stem); }));
  };
  const Axes axes = separate_volumes(spec, count("DataSet/ResolutionLevel 0", "TimePoint "),
                                     count("DataSet/ResolutionLevel 0/TimePoint 0", "Channel "));
  Source source;
  for (std::uint64_t index = 0, levels = count("DataSet", "ResolutionLevel "); index < levels; ++index) {
    const std::string name =
        fmt::format("DataSet/ResolutionLevel {}/TimePoint {}/Channel {}", index, spec.time, spec.channel);
    const Hdf5Id group = file.open(name);
    Hdf5Array array(file, name + "/Data");
    const Axes zyx(array.shape, {"", "", "zyx"});
    auto voxels = open_hdf5_voxels(std::move(array), zyx, opening.files);
    LevelInfo& level = voxels->level;
    for (int i = 0; i < kAxes; ++i) {
      const std::string attribute = fmt::format("ImageSize{}", "ZYX"[i]);
      const auto size =
          static_cast<std::int64_t>(size_in(hdf5_text(group.get(), attribute.c_str()), attribute));
      if (size > level.shape[i])
        throw Error(ErrorCode::unreadable,
                    fmt::format("its {} is {}, but {} has only {}", attribute, size, name, level.shape[i]));
      level.shape[i] = size;
      // All levels span the same extent.
      if (index > 0)
        level.scale[i] = static_cast<double>(source.info.levels[0].shape[i]) / static_cast<double>(size);
    }
    source.add_level(std::move(voxels));
  }

  std::vector<AxisMeaning> meanings{{"t"}, {"c"}, {"z"}, {"y"}, {"x"}};
  if (file.has("DataSetInfo") && file.has("DataSetInfo/Image")) {
    const Hdf5Id image = file.open("DataSetInfo/Image");
    for (int i = 0; i < kAxes; ++i) {
      const auto end = [&](const char* which) {
        const std::string name = fmt::format("Ext{}{}", which, 2 - i);
        std::string text = hdf5_text(image.get(), name.c_str());
        std::ranges::replace(text, ',', '.');
        return text.empty() ? NAN : number_in(text, name);
      };
      const double step = (end("Max") - end("Min")) / static_cast<double>(source.info.levels[0].shape[i]);
      meanings[2 + i] = {meanings[2 + i].name, step, end("Min") + step / 2, hdf5_text(image.get(), "Unit")};
    }
  }
  describe_axes(source.info, spec, axes, meanings);
  set_channel_looks(source.info, imaris_looks(file, source.info.channels));
  source.info.format = "Imaris";
  return source;
}

}  // namespace brickcache
