#include "cache/source/slices/folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "cache/store/listing.h"
#include "proto/error.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// A name, as each number with the text before it.
using NameParts = std::vector<std::pair<std::string, long double>>;

NameParts parts_of(const std::string& path, bool with_signs, bool with_fractions) {
  constexpr const char* kDigits = "0123456789";
  const std::string name = lower_case(std::filesystem::path(path).stem().string());
  NameParts parts;
  for (std::size_t at = 0, end = 0; at < name.size(); at = end) {
    std::size_t start = std::min(name.find_first_of(kDigits, at), name.size());
    end = std::min(name.find_first_not_of(kDigits, start), name.size());
    if (with_fractions && end < name.size() && name[end] == '.')
      end = std::min(name.find_first_not_of(kDigits, end + 1), name.size());
    if (with_signs && start > at && start < end && name[start - 1] == '-') --start;
    parts.emplace_back(name.substr(at, start - at),
                       std::strtold(name.substr(start, end - start).c_str(), nullptr));
  }
  return parts;
}

std::string pattern_of(const NameParts& name) {
  std::string pattern;
  for (const auto& [text, number] : name) pattern += text + "/";
  return pattern;
}

/// A hyphen is a sign if some names have it before a number where others have none.
bool has_signs(const std::vector<std::string>& paths) {
  const auto patterns = [&](bool with_signs) {
    std::set<std::string> found;
    for (const std::string& path : paths) found.insert(pattern_of(parts_of(path, with_signs, false)));
    return found.size();
  };
  return patterns(true) < patterns(false);
}

void refuse_mixed_channels(const std::vector<std::pair<NameParts, std::string>>& slices) {
  const auto& [first, first_path] = slices.front();
  const auto& [last, last_path] = slices.back();
  std::size_t counters = 0;
  bool channels = false;
  for (std::size_t i = 0; i < std::min(first.size(), last.size()); ++i) {
    if (first[i].second == last[i].second) continue;
    ++counters;
    const std::vector<std::string> words = words_of(first[i].first, " _-.");
    channels = channels || (!words.empty() && std::ranges::count(words_of("c ch channel"), words.back()) > 0);
  }
  if (channels && counters > 1)
    throw Error(ErrorCode::ambiguous,
                fmt::format("{} and {} seem to be of different channels: give each channel a folder",
                            first_path, last_path));
}

std::string file_name(const std::string& path) {
  return std::filesystem::path(path).filename();
}

/// The number at one place in each name. Empty unless it rises throughout, after the same text.
std::vector<long double> counter_at(const std::vector<NameParts>& names, std::size_t place) {
  std::vector<long double> numbers;
  for (const NameParts& name : names) {
    if (place >= name.size() || name[place].first != names[0][place].first ||
        (!numbers.empty() && name[place].second <= numbers.back()))
      return {};
    numbers.push_back(name[place].second);
  }
  return numbers;
}

/// The slice before the first gap, and the number that should follow it. Positions may have been rounded, so
/// a gap is a step of over one and a half times the shortest.
std::optional<std::pair<std::size_t, long double>> first_gap(const std::vector<long double>& numbers) {
  long double step = INFINITY;
  for (std::size_t i = 1; i < numbers.size(); ++i) step = std::min(step, numbers[i] - numbers[i - 1]);
  const auto before = std::ranges::adjacent_find(
      numbers, [&](long double a, long double b) { return b - a > 1.501L * step; });
  if (before == numbers.end()) return std::nullopt;
  return std::pair(static_cast<std::size_t>(before - numbers.begin()), *before + step);
}

/// True for names that count in letters, as tiffsplit's do.
bool have_equal_numbers(const std::vector<NameParts>& names) {
  return std::ranges::all_of(names, [&](const NameParts& name) {
    return std::ranges::equal(name, names[0], {}, &NameParts::value_type::second,
                              &NameParts::value_type::second);
  });
}

/// Such as a projection that was saved beside the slices.
void refuse_strays(const std::vector<NameParts>& names, const std::vector<std::string>& paths) {
  std::map<std::string, std::size_t> counts;
  for (const NameParts& name : names) ++counts[pattern_of(name)];
  const auto usual = std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; });
  const auto stray =
      std::ranges::find_if(names, [&](const NameParts& name) { return pattern_of(name) != usual->first; });
  if (stray == names.end() || 2 * usual->second <= names.size()) return;
  throw Error(ErrorCode::ambiguous,
              fmt::format("{} is not named like the series of its slices. Move it out of the folder or, if "
                          "it is one of them, give --close-gaps",
                          file_name(paths[static_cast<std::size_t>(stray - names.begin())])));
}

}  // namespace

void require_even_numbers(const std::vector<std::string>& paths) {
  constexpr const char* kWayOut = "--close-gaps takes the slices that are there, in the order of their names";
  const bool signs = has_signs(paths);
  std::vector<NameParts> names(paths.size());
  std::ranges::transform(paths, names.begin(),
                         [&](const std::string& path) { return parts_of(path, signs, true); });
  if (have_equal_numbers(names)) return;
  std::string doubt;
  // One even counter will do: another may be the time of day.
  for (std::size_t place = 0; place < names[0].size(); ++place) {
    const std::vector<long double> numbers = counter_at(names, place);
    if (numbers.empty()) continue;
    const auto gap = first_gap(numbers);
    if (!gap) return;
    if (!doubt.empty()) continue;
    doubt = fmt::format("slice {:.12g} seems to be missing, between {} and {}", gap->second,
                        file_name(paths[gap->first]), file_name(paths[gap->first + 1]));
  }
  if (doubt.empty()) {
    refuse_strays(names, paths);
    doubt =
        fmt::format("no one number counts its slices evenly from {} to {}, so they may be of several series",
                    file_name(paths.front()), file_name(paths.back()));
  }
  throw Error(ErrorCode::ambiguous, fmt::format("{}. {}", doubt, kWayOut));
}

std::vector<std::string> list_folder(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(folder, failure), end; entry != end;
       entry.increment(failure)) {
    if (!entry->path().filename().string().starts_with('.')) paths.push_back(entry->path());
  }
  if (failure) throw Error(ErrorCode::unreadable, "cannot list it: " + failure.message());
  return paths;
}

std::vector<std::string> list_tree(const std::string& folder) {
  constexpr std::size_t kMaxEntries = 20'000;
  bool whole = false;
  std::vector<std::string> paths = Listing::find_keys(folder + "/", {""}, kMaxEntries, whole);
  if (!whole) {
    throw Error(ErrorCode::over_limit,
                fmt::format("it is no volume itself, and the folders below it have more than {} files, or "
                            "cannot all be read: name the one that is meant",
                            kMaxEntries));
  }
  std::erase_if(paths, [](const std::string& key) { return ("/" + key).find("/.") != std::string::npos; });
  for (std::string& path : paths) path.insert(0, folder + "/");
  return paths;
}

std::vector<std::string> in_slice_order(std::vector<std::string> paths) {
  const bool signs = has_signs(paths);
  std::vector<std::pair<NameParts, std::string>> slices(paths.size());
  std::ranges::transform(paths, slices.begin(), [&](const std::string& path) {
    return std::pair(parts_of(path, signs, false), path);
  });
  std::ranges::sort(slices);
  for (std::size_t i = 1; i < slices.size(); ++i) {
    const std::string& before = slices[i - 1].second;
    const std::string& after = slices[i].second;
    if (slices[i - 1].first == slices[i].first)
      throw Error(ErrorCode::ambiguous,
                  fmt::format("{} and {} have the same place in the order of slices", before, after));
    if (parts_of(after, signs, true) < parts_of(before, signs, true))
      throw Error(ErrorCode::ambiguous, fmt::format("which of {} and {} comes first depends on whether the "
                                                    "dot is a decimal point: number the slices plainly",
                                                    before, after));
  }
  refuse_mixed_channels(slices);
  std::ranges::transform(slices, paths.begin(), [](const auto& slice) { return slice.second; });
  return paths;
}

}  // namespace brickcache
