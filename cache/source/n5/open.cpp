// Finds what an N5 group holds: a dataset, a pyramid, n5-viewer's channels, or BigDataViewer's setups and
// time points.
#include <fmt/format.h>

#include <filesystem>

#include "cache/source/bdv_xml.h"
#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/n5/pyramid.h"
#include "cache/source/objects/metadata.h"

namespace brickcache {
namespace {

struct NumberedGroup {
  std::int64_t number = 0;
  std::string prefix;

  friend auto operator<=>(const NumberedGroup&, const NumberedGroup&) = default;
};

/// The groups named by the stem and a number, in order. Where nothing can be listed, they are counted from 0
/// for as long as each has the `witness`.
std::vector<NumberedGroup> numbered_n5_groups(ObjectStore& store, const std::string& prefix,
                                              const std::string& stem, const std::string& witness,
                                              std::size_t most = 100'000) {
  std::vector<NumberedGroup> groups;
  if (const auto folders = store.folders_in(prefix)) {
    for (const std::string& name : *folders) {
      if (name.starts_with(stem) && name.size() > stem.size() && name.size() < stem.size() + 10 &&
          name.find_first_not_of("0123456789", stem.size()) == std::string::npos)
        groups.push_back({integer_in(name.substr(stem.size()), stem), prefix + name + "/"});
    }
    std::ranges::sort(groups);
    return groups;
  }
  while (groups.size() < most) {
    std::vector<ObjectRequest> requests(std::clamp<std::size_t>(groups.size(), 1, 64));
    const auto group = [&](std::size_t number) { return fmt::format("{}{}{}/", prefix, stem, number); };
    for (std::size_t i = 0; i < requests.size(); ++i)
      requests[i] = {group(groups.size() + i) + witness, kMaxMetadataBytes};
    for (const Object& object : store.fetch(requests)) {
      if (object.forbidden || !object.found()) return groups;
      groups.push_back({std::ssize(groups), group(groups.size())});
    }
  }
  return groups;
}

enum class N5Layout : std::uint8_t { none, pyramid, channels, views };

std::vector<NumberedGroup> n5_channels(ObjectStore& store, const std::string& prefix) {
  return numbered_n5_groups(store, prefix, "c", fmt::format("s0/{}", kN5Attributes));
}

std::vector<NumberedGroup> n5_setups(ObjectStore& store, const std::string& prefix) {
  return numbered_n5_groups(store, prefix, "setup", kN5Attributes);
}

std::vector<NumberedGroup> n5_times(ObjectStore& store, const std::string& setup) {
  return numbered_n5_groups(store, setup, "timepoint", fmt::format("s0/{}", kN5Attributes));
}

N5Layout n5_layout_of(ObjectStore& store, const std::string& prefix) {
  const auto is_dataset = [&](const std::string& at) {
    return is_n5_dataset(read_json(store, at + kN5Attributes));
  };
  if (is_dataset(prefix) || is_dataset(prefix + "s0/")) return N5Layout::pyramid;
  if (const auto channels = n5_channels(store, prefix);
      !channels.empty() && is_dataset(channels[0].prefix + "s0/"))
    return N5Layout::channels;
  const auto setups = n5_setups(store, prefix);
  return !setups.empty() && !n5_times(store, setups[0].prefix).empty() ? N5Layout::views : N5Layout::none;
}

/// A pyramid for each channel, or for each setup and time point. Setups are served as channels.
Source open_n5_views(const std::shared_ptr<ObjectStore>& store, const VolumeSpec& spec, N5Layout layout,
                     const BdvXml* xml) {
  const bool views = layout == N5Layout::views;
  const std::vector<NumberedGroup> channels =
      (views ? n5_setups : n5_channels)(*store, prefix_of(spec.array));
  // A view that is missing must not make the others change places.
  std::vector<std::int64_t> times;
  std::vector<NumberedGroup> own_times;
  for (std::size_t i = 0; views && i < channels.size(); ++i) {
    if (store->remote() && i != 0 && i != spec.channel) continue;
    const std::vector<NumberedGroup> found = n5_times(*store, channels[i].prefix);
    std::ranges::transform(found, std::back_inserter(times), &NumberedGroup::number);
    if (i == spec.channel) own_times = found;
  }
  std::ranges::sort(times);
  times.erase(std::ranges::unique(times).begin(), times.end());
  const Axes axes = separate_volumes(spec, views ? times.size() : 1, channels.size());
  const NumberedGroup& channel = channels[spec.channel];
  const auto time = std::ranges::find(own_times, views ? times[spec.time] : 0, &NumberedGroup::number);
  if (views && time == own_times.end())
    throw Error(ErrorCode::not_found,
                fmt::format("its {} has no timepoint{}", channel.prefix, times[spec.time]));

  const N5Pyramid pyramid(store, views ? time->prefix : channel.prefix);
  std::vector<AxisMeaning> meanings = pyramid.meanings();
  if (meanings.size() > kAxes)
    throw Error(
        ErrorCode::unsupported,
        fmt::format("its channels have more than three axes: name one, as in --array {}", channel.prefix));
  Source source;
  pyramid.open({.path = "", .axes = meanings.size() == kAxes ? "zyx" : "yx"}, source);
  meanings.insert(meanings.begin(), kAxes + 2 - meanings.size(), {});
  meanings[1].name = views ? "setup" : "";
  source.info.axis_names.clear();
  describe_axes(source.info, spec, axes, meanings);
  if (views && xml != nullptr) {
    const std::vector<double> spans = pyramid.factors(0);
    xml->place(source.info, time->number, channel.number,
               spans.size() == kAxes ? std::array{spans[0], spans[1], spans[2]} : std::array{1.0, 1.0, 1.0});
  }
  source.info.format = views ? "BigDataViewer N5" : "N5";
  return source;
}

/// The XML that BigDataViewer writes beside the folder, under the same name.
std::optional<BdvXml> xml_beside(const Opening& opening) {
  const std::string path = std::filesystem::path(opening.spec.path).replace_extension(".xml");
  if (is_url(path) || !opening.spec.array.empty() || stamp_of_file(path) == kAbsent) return std::nullopt;
  std::optional<BdvXml> xml(std::in_place, path, opening.files);
  return xml->format == "bdv.n5" ? std::move(xml) : std::nullopt;
}

}  // namespace

Source open_n5(const Opening& opening, const StoreOpener& open_store, const BdvXml* xml) {
  VolumeSpec spec = opening.spec;
  // The search reads other groups, which are no part of the volume.
  Files searched;
  const auto search = open_store(searched);
  std::vector<std::string> names;
  N5Layout layout = n5_layout_of(*search, prefix_of(spec.array));
  if (layout == N5Layout::none) {
    search->require_no_refusal();
    names = find_volumes(*search, [&](const std::string& prefix) {
      return n5_layout_of(*search, prefix) == N5Layout::none ? NodeKind::group : NodeKind::volume;
    });
    if (names.empty())
      throw Error(ErrorCode::not_found, "no N5 dataset was found under that name: give one with --array");
    opening.found(names);
    spec.array = names[choose_array(names, spec.array)];
    layout = n5_layout_of(*search, prefix_of(spec.array));
  } else {
    opening.found({spec.array});
  }
  const std::string prefix = prefix_of(spec.array);
  spec.array = prefix.substr(0, prefix.size() - 1);
  Source source;
  if (layout == N5Layout::pyramid) {
    N5Pyramid(open_store(opening.files), prefix).open(spec, source);
    source.info.format = "N5";
  } else {
    const std::optional<BdvXml> own =
        layout == N5Layout::views && xml == nullptr ? xml_beside(opening) : std::nullopt;
    source = open_n5_views(open_store(opening.files), spec, layout, own ? &*own : xml);
  }
  source.info.arrays = names;
  return source;
}

}  // namespace brickcache
