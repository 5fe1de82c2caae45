// BigDataViewer: tTTTTT/sSS/LEVEL/cells in an HDF5 file, and an XML file that says where each view lies. Its
// setups are served as channels.
#include <fmt/format.h>

#include <filesystem>

#include "cache/source/bdv_xml.h"
#include "cache/source/formats.h"
#include "cache/source/hdf5/layouts.h"
#include "cache/source/header_text.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// The groups named by this letter and a number, in order.
std::vector<std::pair<std::int64_t, std::string>> numbered_groups(const Hdf5File& file, char letter) {
  std::vector<std::pair<std::int64_t, std::string>> groups;
  for (const std::string& name : file.children("/")) {
    if (name.size() > 2 && name.size() < 12 && name[0] == letter &&
        name.find_first_not_of("0123456789", 1) == std::string::npos)
      groups.emplace_back(integer_in(name.substr(1), "group"), name);
  }
  std::ranges::sort(groups);
  return groups;
}

std::optional<Source> read_bdv(const Opening& opening, const Hdf5File& file, const BdvXml* xml) {
  const auto setups = numbered_groups(file, 's');
  const auto times = numbered_groups(file, 't');
  if (setups.empty() || times.empty() || !file.has(setups[0].second + "/resolutions")) return std::nullopt;
  const Axes axes = separate_volumes(opening.spec, times.size(), setups.size());
  const auto& [setup, setup_name] = setups[opening.spec.channel];
  const auto& [time, time_name] = times[opening.spec.time];
  const std::vector<double> xyz = hdf5_values(file.open(setup_name + "/resolutions").get());
  if (xyz.empty() || xyz.size() % kAxes != 0)
    throw Error(ErrorCode::unreadable,
                fmt::format("its {}/resolutions is no table of three columns", setup_name));
  const std::array factors{xyz[2], xyz[1], xyz[0]};
  const std::string declared = lower_case(hdf5_text(file.open(setup_name).get(), "dataType"));

  Source source;
  for (std::size_t index = 0; index < xyz.size() / kAxes; ++index) {
    Hdf5Array array(file, fmt::format("{}/{}/{}/cells", time_name, setup_name, index));
    // Java has no unsigned types.
    if (declared.empty() && array.type == VoxelType::int16) array.stored.type = VoxelType::uint16;
    if (declared.starts_with("uint") && traits_of(array.type).kind == 'i')
      array.stored = stored_type('u', width_of(array.type), false);
    const Axes zyx(array.shape, {"", "", "zyx"});
    auto voxels = open_hdf5_voxels(std::move(array), zyx, opening.files);
    for (std::size_t i = 0; i < kAxes; ++i) voxels->level.scale[i] = xyz[kAxes * index + 2 - i] / factors[i];
    source.add_level(std::move(voxels));
  }
  describe_axes(source.info, opening.spec, axes, {{"t"}, {"setup"}, {"z"}, {"y"}, {"x"}});
  if (xml != nullptr) xml->place(source.info, time, setup, factors);
  source.info.format = "BigDataViewer";
  return source;
}

}  // namespace

std::optional<Source> open_bdv(const Opening& opening, const Hdf5File& file) {
  if (numbered_groups(file, 's').empty() || numbered_groups(file, 't').empty()) return std::nullopt;
  const std::string xml_path = std::filesystem::path(opening.spec.path).replace_extension(".xml");
  if (stamp_of_file(xml_path) == kAbsent) return read_bdv(opening, file, nullptr);
  const BdvXml xml(xml_path, opening.files);
  return read_bdv(opening, file, &xml);
}

Source open_bdv_hdf5(const Opening& opening, const BdvXml& xml) {
  auto source = read_bdv(opening, Hdf5File(xml.data_path, opening.files), &xml);
  if (!source) throw Error(ErrorCode::unreadable, xml.data_path + " does not have BigDataViewer's groups");
  return std::move(*source);
}

}  // namespace brickcache
