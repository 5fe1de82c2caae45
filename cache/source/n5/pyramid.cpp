#include "cache/source/n5/pyramid.h"

#include <fmt/format.h>

#include <charconv>

#include "cache/source/objects/metadata.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// A list with an entry of this kind for each axis, reversed. Anything else is another program's, and gives
/// none.
template <class Entry>
std::vector<Entry> per_n5_axis(const nlohmann::json& list, std::size_t rank) {
  const auto fits = std::is_same_v<Entry, double> ? &nlohmann::json::is_number : &nlohmann::json::is_string;
  if (!list.is_array() || list.size() != rank || !std::ranges::all_of(list, fits)) return {};
  std::vector<Entry> entries = list;
  std::ranges::reverse(entries);
  return entries;
}

template <class Entry>
void set_each(std::vector<AxisMeaning>& axes, Entry AxisMeaning::* field, const nlohmann::json& list,
              bool slowest_first = false) {
  const std::vector<Entry> entries = per_n5_axis<Entry>(list, axes.size());
  for (std::size_t i = 0; i < entries.size(); ++i)
    axes[slowest_first ? axes.size() - 1 - i : i].*field = entries[i];
}

nlohmann::json member_of(const nlohmann::json& object, const char* name) {
  return object.contains(name) ? object[name] : nlohmann::json();
}

}  // namespace

bool is_n5_dataset(const nlohmann::json& attributes) {
  return attributes.contains("dimensions") && attributes.contains("blockSize");
}

N5Pyramid::N5Pyramid(std::shared_ptr<ObjectStore> store, const std::string& prefix)
    : store_(std::move(store)) {
  constexpr std::size_t kMaxLevels = 24;
  for (std::size_t end = 0;; end = prefix.find('/', end) + 1) {
    const nlohmann::json attributes = read_json(*store_, prefix.substr(0, end) + kN5Attributes);
    if (end == prefix.size() && is_n5_dataset(attributes)) {
      levels_.push_back({prefix, attributes, N5Format(attributes)});
      // A level that is opened by its name still has its row in the table of its group.
      const std::vector<std::string> parts = words_of(prefix, "/");
      if (!parts.empty() && parts.back().starts_with('s') && parts.back().size() > 1) {
        std::size_t row = 0;
        const std::string_view digits = std::string_view(parts.back()).substr(1);
        if (std::from_chars(digits.begin(), digits.end(), row).ptr == digits.end()) first_row_ = row;
      }
      return;
    }
    if (attributes.is_object()) inherited_.update(attributes);
    if (end == prefix.size()) break;
  }
  first_row_ = 0;
  while (levels_.size() < kMaxLevels) {
    const std::string level = fmt::format("{}s{}/", prefix, levels_.size());
    const nlohmann::json attributes = read_json(*store_, level + kN5Attributes);
    if (!is_n5_dataset(attributes)) break;
    levels_.push_back({level, attributes, N5Format(attributes)});
    if (levels_.back().format.shape.size() != levels_[0].format.shape.size())
      throw Error(ErrorCode::unreadable,
                  fmt::format("its level {} has another number of axes than s0", level));
  }
  if (levels_.empty()) throw Error(ErrorCode::not_found, fmt::format("its dataset {}s0 is missing", prefix));
}

nlohmann::json N5Pyramid::attribute(std::size_t level, const char* name) const {
  const nlohmann::json& own = levels_[level].attributes;
  return member_of(own.contains(name) ? own : inherited_, name);
}

std::vector<double> N5Pyramid::factors(std::size_t level) const {
  const std::size_t rank = levels_[0].format.shape.size();
  std::vector<double> found =
      per_n5_axis<double>(member_of(levels_[level].attributes, "downsamplingFactors"), rank);
  for (const char* name : {"downsamplingFactors", "scales"}) {
    const nlohmann::json table = member_of(inherited_, name);
    if (found.empty() && first_row_ && table.is_array() && *first_row_ + level < table.size())
      found = per_n5_axis<double>(table[*first_row_ + level], rank);
  }
  return found;
}

std::vector<AxisMeaning> N5Pyramid::meanings(std::size_t level) const {
  std::vector<AxisMeaning> axes(levels_[0].format.shape.size());
  // Neuroglancer's and Paintera's.
  set_each(axes, &AxisMeaning::name, attribute(level, "axes"));
  set_each(axes, &AxisMeaning::unit, attribute(level, "units"));
  set_each(axes, &AxisMeaning::step, attribute(level, "resolution"));
  set_each(axes, &AxisMeaning::first, attribute(level, "offset"));
  // n5-viewer's.
  const nlohmann::json pixel = attribute(level, "pixelResolution");
  set_each(axes, &AxisMeaning::step, pixel.is_object() ? member_of(pixel, "dimensions") : pixel);
  if (const nlohmann::json unit = member_of(pixel, "unit"); unit.is_string()) {
    for (AxisMeaning& axis : axes) axis.unit = unit;
  }
  // Those are of the full resolution, but for a `resolution` that the dataset has itself.
  const std::vector<double> spans = pixel.is_null() && levels_[level].attributes.contains("resolution")
                                        ? std::vector<double>()
                                        : factors(level);
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (std::isfinite(axes[i].step)) axes[i].first += axes[i].step * (spans[i] - 1) / 2;
    axes[i].step *= spans[i];
  }
  // COSEM's, which is each dataset's own.
  const nlohmann::json transform = member_of(levels_[level].attributes, "transform");
  const bool slowest_first = member_of(transform, "ordering") != "F";
  set_each(axes, &AxisMeaning::name, member_of(transform, "axes"), slowest_first);
  set_each(axes, &AxisMeaning::unit, member_of(transform, "units"), slowest_first);
  set_each(axes, &AxisMeaning::step, member_of(transform, "scale"), slowest_first);
  set_each(axes, &AxisMeaning::first, member_of(transform, "translate"), slowest_first);
  return axes;
}

void N5Pyramid::place(LevelInfo& level, std::size_t index, const LevelInfo& finest,
                      const std::string& letters) const {
  const std::vector<double> spans = factors(index);
  const std::vector<double> finest_spans = factors(0);
  const std::vector<AxisMeaning> own = meanings(index);
  const std::vector<AxisMeaning> first = meanings(0);
  const bool by_transform =
      levels_[index].attributes.contains("transform") && levels_[0].attributes.contains("transform");
  for (int i = 0; i < kAxes; ++i) {
    const std::size_t axis = letters.find("zyx"[i]);
    if (axis == std::string::npos) continue;
    const double by_steps = own[axis].step / first[axis].step;
    // The shape was rounded, one way or the other.
    const double ratio = static_cast<double>(finest.shape[i]) / static_cast<double>(level.shape[i]);
    const double power = std::exp2(std::round(std::log2(ratio)));
    const double by_shape =
        std::abs(static_cast<double>(finest.shape[i]) / power - static_cast<double>(level.shape[i])) < 1
            ? power
            : ratio;
    if (by_transform && std::isfinite(by_steps)) {
      level.scale[i] = by_steps;
      level.offset[i] = (own[axis].first - first[axis].first) / first[axis].step + (1 - by_steps) / 2;
    } else {
      level.scale[i] = !spans.empty() ? spans[axis] / (finest_spans.empty() ? 1 : finest_spans[axis])
                       : by_steps > 1 ? by_steps
                                      : by_shape;
    }
  }
}

void N5Pyramid::open(const VolumeSpec& spec, Source& source) const {
  std::vector<std::string> prefixes(levels_.size());
  std::ranges::transform(levels_, prefixes.begin(), &Level::prefix);
  const SharedListing listed = store_->watch(
      prefixes, nullptr,
      std::ranges::any_of(levels_, [](const Level& level) { return level.format.codecs.empty(); }));
  const std::vector<AxisMeaning> finest = meanings();
  describe_axes(source.info, spec, Axes(levels_[0].format.shape, spec, declared_axes(finest)), finest);
  for (std::size_t i = 0; i < levels_.size(); ++i) {
    const Axes axes(levels_[i].format.shape, {.path = "", .axes = source.info.spec.axes});
    if (axes.time_points() != source.info.time_points || axes.channels() != source.info.channels) break;
    auto array = open_n5_dataset(store_, prefixes[i], levels_[i].format,
                                 Axes(levels_[i].format.shape, source.info.spec), listed);
    if (i > 0) place(array->level, i, source.info.levels[0], axes.names());
    source.add_level(std::move(array));
  }
}

}  // namespace brickcache
