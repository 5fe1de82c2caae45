// BigDataViewer: tTTTTT/sSS/LEVEL/cells in an HDF5 file, and an XML file that says where each view lies. Its
// setups are served as channels.
#include <fmt/format.h>

#include <filesystem>
#include <pugixml.hpp>

#include "cache/source/formats.h"
#include "cache/source/hdf5/layouts.h"
#include "cache/source/header_text.h"
#include "cache/store/byte_streams.h"
#include "proto/byte_size.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxBdvXmlBytes = 64 << 20;

struct BdvXml {
  BdvXml(const std::string& path, Files& files) {
    files.add_header(path);
    const std::string text = read_head(path, kMaxBdvXmlBytes);
    if (text.size() == kMaxBdvXmlBytes)
      throw Error(ErrorCode::over_limit,
                  fmt::format("{} is longer than {}", path, size_text(kMaxBdvXmlBytes)));
    if (const auto parsed = document.load_buffer(text.data(), text.size()); !parsed)
      throw Error(ErrorCode::unreadable,
                  fmt::format("{} is damaged: {} at byte {}", path, parsed.description(), parsed.offset));
    const pugi::xml_node loader = sequence().child("ImageLoader");
    format = lower_case(loader.attribute("format").value());
    const std::string base =
        beside(path, std::string(trimmed(document.child("SpimData").child_value("BasePath"))));
    data_path = beside(base + "/", std::string(trimmed(loader.child_value("hdf5"))));
  }

  pugi::xml_node sequence() const { return document.child("SpimData").child("SequenceDescription"); }

  pugi::xml_document document;
  std::string format;
  std::string data_path;
};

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

/// `after` applied to `before`.
Transform composed(const Transform& after, const Transform& before) {
  Transform both{};
  for (std::size_t row = 0; row < kAxes; ++row) {
    both[row][kAxes] = after[row][kAxes];
    for (std::size_t column = 0; column <= kAxes; ++column) {
      for (std::size_t i = 0; i < kAxes; ++i) both[row][column] += after[row][i] * before[i][column];
    }
  }
  return both;
}

/// `factors` are those of the finest stored level, which need not be 1.
void place_bdv(VolumeInfo& info, const BdvXml& xml, std::int64_t time, std::int64_t setup,
               const std::array<double, kAxes>& factors) {
  Transform transform{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};
  for (const pugi::xml_node view :
       xml.document.child("SpimData").child("ViewRegistrations").children("ViewRegistration")) {
    if (view.attribute("timepoint").as_llong() != time || view.attribute("setup").as_llong() != setup)
      continue;
    for (const pugi::xml_node step : view.children("ViewTransform")) {
      const std::vector<double> xyz = numbers_in(step.child_value("affine"), "affine");
      if (xyz.size() != 12)
        throw Error(ErrorCode::unreadable,
                    fmt::format("an affine in its XML has {} numbers, not 12", xyz.size()));
      transform = composed(transform, {{{xyz[10], xyz[9], xyz[8], xyz[11]},
                                        {xyz[6], xyz[5], xyz[4], xyz[7]},
                                        {xyz[2], xyz[1], xyz[0], xyz[3]}}});
    }
  }
  Transform to_full{};
  for (std::size_t i = 0; i < kAxes; ++i) {
    to_full[i][i] = factors[i];
    to_full[i][kAxes] = (factors[i] - 1) / 2;
  }
  set_transform(info, composed(transform, to_full), "");
  for (const pugi::xml_node each : xml.sequence().child("ViewSetups").children("ViewSetup")) {
    const std::vector<double> size = numbers_in(each.child("voxelSize").child_value("size"), "voxelSize");
    if (each.child("id").text().as_llong() != setup || size.size() != kAxes ||
        !std::ranges::all_of(size, [](double step) { return step > 1e-30 && step < 1e30; }))
      continue;
    auto& spacing = info.spacing.emplace();
    for (std::size_t i = 0; i < kAxes; ++i) spacing[i] = size[2 - i] * factors[i] / std::ranges::min(factors);
    info.spacing_unit = unit_name(each.child("voxelSize").child_value("unit"));
  }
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
  if (xml != nullptr) place_bdv(source.info, *xml, time, setup, factors);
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

Source open_bdv_xml(const Opening& opening) {
  refuse_array_name(opening.spec);
  const BdvXml xml(opening.spec.path, opening.files);
  if (xml.format != "bdv.hdf5")
    throw Error(ErrorCode::unsupported,
                fmt::format("the BigDataViewer format '{}' is not supported: only bdv.hdf5 is", xml.format));
  auto source = read_bdv(opening, Hdf5File(xml.data_path, opening.files), &xml);
  if (!source) throw Error(ErrorCode::unreadable, xml.data_path + " does not have BigDataViewer's groups");
  return std::move(*source);
}

}  // namespace brickcache
