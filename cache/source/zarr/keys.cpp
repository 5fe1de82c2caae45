#include "cache/source/zarr/keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace brickcache {
namespace {

/// Finds the numbers in a key. False if it has anything else but separators and a leading c, or is not of
/// this array's rank.
bool parse_key(std::string_view key, const std::string& prefix, const ZarrFormat& format,
               StoredIndex& place) {
  if (!key.starts_with(prefix)) return false;
  key.remove_prefix(prefix.size());
  place.clear();
  for (const char* at = key.begin() + (key.starts_with('c') ? 1 : 0); at != key.end();) {
    if (*at == '.' || *at == '/') {
      ++at;
      continue;
    }
    const auto [end, failure] = std::from_chars(at, key.end(), place.emplace_back());
    if (failure != std::errc()) return false;
    at = end;
  }
  return place.size() == format.shape.size();
}

/// For a key that `parse_key` takes.
bool is_named_with(std::string_view key, const std::string& prefix, const ZarrFormat& format,
                   char separator) {
  key.remove_prefix(prefix.size());
  if (!key.starts_with(format.key_prefix)) return false;
  key.remove_prefix(format.key_prefix.size());
  const auto is_digit = [&](std::size_t i) { return i < key.size() && key[i] >= '0' && key[i] <= '9'; };
  for (std::size_t i = 0; i < key.size(); ++i) {
    const bool starts_number = i == 0 || !is_digit(i - 1);
    if (is_digit(i) ? starts_number && key[i] == '0' && is_digit(i + 1)
                    : key[i] != separator || starts_number || !is_digit(i + 1))
      return false;
  }
  return true;
}

}  // namespace

bool place_of_key(std::string_view key, const std::string& prefix, const ZarrFormat& format,
                  StoredIndex& place) {
  return parse_key(key, prefix, format, place) && is_named_with(key, prefix, format, format.separators[0]);
}

void learn_separator(const Listing& listed, const std::string& prefix, ZarrFormat& format) {
  std::string found;
  std::string_view stray;
  StoredIndex place;
  for (const std::string_view key : listed.keys()) {
    if (found.size() == format.separators.size()) break;
    if (!parse_key(key, prefix, format, place)) continue;
    stray = key;
    for (const char separator : format.separators) {
      if (found.find(separator) == std::string::npos && is_named_with(key, prefix, format, separator))
        found += separator;
    }
  }
  if (found.size() > 1 && format.shape.size() > 1)
    throw Error(ErrorCode::ambiguous,
                "it has chunks named both like 0.0 and like 0/0, and no dimension_separator");
  if (found.empty() && !stray.empty() && parse_key(stray, prefix, format, place)) {
    throw Error(ErrorCode::unreadable, fmt::format("its chunks are named like {}, but its metadata says {}",
                                                   stray, prefix + format.key(place, format.separators[0])));
  }
  format.separators = (found.empty() ? format.separators : found).substr(0, 1);
}

std::vector<std::string> all_keys_of(std::span<const ZarrFormat> formats,
                                     std::span<const std::string> prefixes, std::size_t most) {
  std::vector<std::string> keys;
  for (std::size_t level = 0; level < formats.size(); ++level) {
    const ZarrFormat& format = formats[level];
    const auto parts = [](std::uint64_t whole, std::uint64_t part) {
      return whole / part + (whole % part > 0 ? 1 : 0);
    };
    StoredIndex grid(format.shape.size());
    std::ranges::transform(format.shape, format.chunk, grid.begin(), parts);
    if (format.sharding) std::ranges::transform(grid, format.sharding->chunks, grid.begin(), parts);
    double count = 1;
    for (const std::uint64_t length : grid) count *= static_cast<double>(length);
    if (format.separators.size() > 1 || !(count <= static_cast<double>(most - keys.size()))) return {};
    StoredIndex place(grid.size());
    for (auto left = static_cast<std::size_t>(count); left > 0; --left) {
      keys.push_back(prefixes[level] + format.key(place, format.separators[0]));
      for (std::size_t i = grid.size(); i-- > 0;) {
        place[i] = (place[i] + 1) % grid[i];
        if (place[i] > 0) break;
      }
    }
  }
  return keys;
}

}  // namespace brickcache
