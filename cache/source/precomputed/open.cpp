// Neuroglancer's precomputed volumes: a file named info, and a folder of chunks for each scale.
#include <fmt/format.h>

#include "cache/source/formats.h"
#include "cache/source/objects/metadata.h"
#include "cache/source/placement.h"
#include "cache/source/precomputed/scale.h"

namespace brickcache {
namespace {

/// Tools list scales in the info before they compute them, and may never do so. A server cannot be asked for
/// a folder, so it is asked for one chunk of each scale, and then for some more of those where that is
/// absent.
std::vector<bool> seem_written(ObjectStore& store, const std::vector<PrecomputedScale>& scales) {
  std::vector<bool> written(scales.size());
  for (const bool first : {true, false}) {
    std::vector<ObjectRequest> requests;
    std::vector<std::size_t> owners;
    for (std::size_t i = 0; i < scales.size(); ++i) {
      if (!store.remote()) {
        const auto keys = store.some_keys(scales[i].prefix);
        written[i] = !keys || !keys->empty();
      }
      if (!store.remote() || written[i]) continue;
      const std::vector<std::string> keys = scales[i].sample_keys(store);
      for (const std::string& key : first ? std::span(keys).first(1) : std::span(keys).subspan(1))
        requests.push_back({key, 0, ObjectRequest::Part::stamp});
      owners.resize(requests.size(), i);
    }
    if (requests.empty()) break;
    const std::vector<Object> objects = store.fetch(requests);
    for (std::size_t i = 0; i < objects.size(); ++i)
      written[owners[i]] = written[owners[i]] || (!objects[i].forbidden && objects[i].found());
  }
  return written;
}

/// From the one that is named, or the finest, on.
std::vector<PrecomputedScale> choose_scales(ObjectStore& store, const nlohmann::json& info,
                                            const std::string& wanted) {
  std::vector<std::string> keys;
  for (const nlohmann::json& scale : info.at("scales"))
    keys.push_back(scale.at("key"));  // NOLINT(performance-inefficient-vector-operation)
  if (keys.size() > 64) throw Error(ErrorCode::over_limit, "it has more than 64 scales");
  const std::size_t first = choose_array(keys, wanted.empty() && !keys.empty() ? keys[0] : wanted);
  std::vector<PrecomputedScale> scales{{info, info["scales"].at(first)}};
  for (std::size_t i = first + 1; i < keys.size(); ++i) {
    try {
      PrecomputedScale scale(info, info["scales"][i]);
      const bool coarser =
          scale.nanometers != scales.back().nanometers &&
          std::ranges::equal(scale.nanometers, scales.back().nanometers, std::greater_equal());
      if (coarser && info["scales"][i].value("hidden", nlohmann::json()) != true)
        scales.push_back(std::move(scale));
    } catch (const Error& error) {
      // The daemon derives what cannot be read.
      if (error.code() != ErrorCode::unsupported) throw;
    }
  }
  const std::vector<bool> written = seem_written(store, scales);
  std::vector<PrecomputedScale> kept{scales[0]};
  for (std::size_t i = 1; i < scales.size(); ++i) {
    if (written[i]) kept.push_back(scales[i]);
  }
  if (written[0]) return kept;
  const std::string way_out = kept.size() > 1
                                  ? fmt::format(". --array {} starts from the next",
                                                kept[1].prefix.substr(0, kept[1].prefix.size() - 1))
                                  : "";
  if (!store.remote())
    throw Error(ErrorCode::not_found,
                fmt::format("the folder of its scale {} is missing or empty{}", keys[first], way_out));
  // It may only be sparse, so whoever names it gets it.
  if (wanted.empty()) {
    throw Error(ErrorCode::ambiguous, fmt::format("none of the chunks that were sought in its scale {0} is "
                                                  "there, so that may never have been written. "
                                                  "--array {0} takes it all the same{1}",
                                                  keys[first], way_out));
  }
  return kept;
}

}  // namespace

Source open_precomputed(const Opening& opening, const StoreOpener& open_store) {
  const auto store = open_store(opening.files);
  const nlohmann::json info = read_json(*store, "info");
  if (!info.contains("scales") ||
      info.value("@type", "neuroglancer_multiscale_volume") != "neuroglancer_multiscale_volume")
    throw Error(ErrorCode::unsupported,
                "its info describes no volume: meshes, skeletons and annotations are not read");
  if (info.contains("graph"))
    throw Error(ErrorCode::unsupported,
                "it is a Graphene segmentation: open the precomputed volume that its data_dir names");
  opening.found({""});
  const std::vector<PrecomputedScale> scales = choose_scales(*store, info, opening.spec.array);
  std::vector<std::string> prefixes(scales.size());
  std::ranges::transform(scales, prefixes.begin(), &PrecomputedScale::prefix);
  const SharedListing listed =
      store->watch(prefixes, nullptr, std::ranges::any_of(scales, [](const PrecomputedScale& scale) {
                     return scale.encoding == "raw" && !(scale.sharding && scale.sharding->gzipped_chunks);
                   }));

  const PrecomputedScale& finest = scales[0];
  if (!opening.spec.axes.empty() && opening.spec.axes != "czyx")
    throw Error(ErrorCode::bad_request, "the file says which axis is which: leave out --axes");
  std::vector<AxisMeaning> meanings{{"c"}};
  for (int i = 0; i < kAxes; ++i)
    meanings.push_back({std::string(1, "zyx"[i]), finest.nanometers[i],
                        (static_cast<double>(finest.offset[i]) + 0.5) * finest.nanometers[i], "nanometer"});
  Source source;
  describe_axes(source.info, opening.spec, Axes(finest.shape, opening.spec, "c???"), meanings);
  for (const PrecomputedScale& scale : scales) {
    auto array = open_scale(store, scale, Axes(scale.shape, source.info.spec), listed);
    for (int i = 0; i < kAxes && &scale != &finest; ++i) {
      array->level.scale[i] = scale.nanometers[i] / finest.nanometers[i];
      array->level.offset[i] = static_cast<double>(scale.offset[i]) * array->level.scale[i] -
                               static_cast<double>(finest.offset[i]);
    }
    source.add_level(std::move(array));
  }
  source.info.format = "Neuroglancer precomputed";
  source.holds_labels = info.value("type", nlohmann::json()) == "segmentation";
  return source;
}

}  // namespace brickcache
