#include "cache/source/bdv_xml.h"

#include <fmt/format.h>

#include "cache/source/header_text.h"
#include "cache/source/placement.h"
#include "cache/store/byte_streams.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxBdvXmlBytes = 64 << 20;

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

}  // namespace

BdvXml::BdvXml(const std::string& path, Files& files) {
  files.add_header(path);
  const std::string text = read_text_file(path, kMaxBdvXmlBytes);
  if (const auto parsed = document.load_buffer(text.data(), text.size()); !parsed)
    throw Error(ErrorCode::unreadable,
                fmt::format("{} is damaged: {} at byte {}", path, parsed.description(), parsed.offset));
  const pugi::xml_node loader = sequence().child("ImageLoader");
  format = lower_case(loader.attribute("format").value());
  const std::string base =
      beside(path, std::string(trimmed(document.child("SpimData").child_value("BasePath"))));
  data_path =
      beside(base + "/", std::string(trimmed(loader.child_value(format == "bdv.n5" ? "n5" : "hdf5"))));
}

void BdvXml::place(VolumeInfo& info, std::int64_t time, std::int64_t setup,
                   const std::array<double, kAxes>& factors) const {
  Transform transform{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};
  for (const pugi::xml_node view :
       document.child("SpimData").child("ViewRegistrations").children("ViewRegistration")) {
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
  for (const pugi::xml_node each : sequence().child("ViewSetups").children("ViewSetup")) {
    const std::vector<double> size = numbers_in(each.child("voxelSize").child_value("size"), "voxelSize");
    if (each.child("id").text().as_llong() != setup || size.size() != kAxes ||
        !std::ranges::all_of(size, [](double step) { return step > 1e-30 && step < 1e30; }))
      continue;
    auto& spacing = info.spacing.emplace();
    for (std::size_t i = 0; i < kAxes; ++i) spacing[i] = size[2 - i] * factors[i] / std::ranges::min(factors);
    info.spacing_unit = unit_name(each.child("voxelSize").child_value("unit"));
  }
}

}  // namespace brickcache
