#include "tools/cli/selection.h"

#include <fmt/format.h>

#include <numeric>

#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kMaxSelected = 100'000;

}  // namespace

std::vector<std::uint64_t> parse_indices(std::string_view text, std::uint64_t count, const char* what) {
  std::vector<std::uint64_t> indices;
  for (const std::string_view part : split_at(text == "all" ? ":" : text, ',')) {
    const std::vector<std::string_view> ends = split_at(part, ':');
    const std::uint64_t first = ends.size() > 1 && ends[0].empty() ? 0 : parse_count(ends[0]);
    const std::uint64_t end = ends.size() == 1 ? first + 1 : ends[1].empty() ? count : parse_count(ends[1]);
    if (std::max(first + 1, end) > count)
      throw Error(ErrorCode::bad_request, fmt::format("there is no {} {}: the last is {}", what,
                                                      std::max(first + 1, end) - 1, count - 1));
    if (ends.size() > 2 || end <= first)
      throw Error(ErrorCode::bad_request,
                  fmt::format("'{}' selects no {}: write it as 3, 0:4, 0,2 or all", part, what));
    if (indices.size() + end - first > kMaxSelected)
      throw Error(ErrorCode::over_limit, fmt::format("more than {} volumes are selected", kMaxSelected));
    indices.resize(indices.size() + end - first);
    std::iota(indices.end() - static_cast<std::ptrdiff_t>(end - first), indices.end(), first);
  }
  return indices;
}

std::vector<std::vector<VolumeCall>> Selection::calls(VolumeCall call) const {
  // One that is named alone must open even if the first is damaged.
  const auto first_of = [](std::string_view text) {
    const std::string_view first = split_at(split_at(text, ',')[0], ':')[0];
    return first.empty() || text == "all" ? 0 : parse_count(first);
  };
  call.spec.time = first_of(times);
  call.spec.channel = first_of(channels);
  if ((times + channels).find_first_of(":,a") == std::string::npos) return {{call}};
  const VolumeInfo info = OpenLevel(call).volume.info();
  const std::vector<std::uint64_t> chosen = parse_indices(channels, info.channels, "channel");
  std::vector<std::vector<VolumeCall>> all;
  for (const std::uint64_t time : parse_indices(times, info.time_points, "time point")) {
    if (all.size() * chosen.size() > kMaxSelected)
      throw Error(ErrorCode::over_limit, fmt::format("more than {} volumes are selected", kMaxSelected));
    call.spec.time = time;
    std::vector<VolumeCall>& at_once = all.emplace_back(chosen.size(), call);
    for (std::size_t i = 0; i < chosen.size(); ++i) at_once[i].spec.channel = chosen[i];
  }
  return all;
}

}  // namespace brickcache
