#include "proto/byte_size.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <cmath>

#include "proto/error.h"

namespace brickcache {
namespace {
constexpr std::string_view kUnits = "KMGTP";
}

std::uint64_t parse_size(std::string_view text) {
  double value = 0;
  const char* const last = text.end();
  const auto [end, status] = std::from_chars(text.begin(), last, value, std::chars_format::fixed);
  std::string unit;
  for (const char c : std::string_view(end, last)) {
    if (c != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  if (const std::size_t power = unit.empty() ? kUnits.size() : kUnits.find(unit[0]); power < kUnits.size()) {
    value = std::ldexp(value, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.substr(1) == "IB" ? 2 : 1);
  }
  const bool in_range = value >= 1 && value < 0x1p60;
  if (status != std::errc{} || !in_range || (!unit.empty() && unit != "B")) {
    throw Error(ErrorCode::bad_request, fmt::format("'{}' is not a size; write it like 512M or 8G", text));
  }
  return static_cast<std::uint64_t>(value);
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}iB", value, kUnits[unit]);
}

std::string size_argument(std::uint64_t bytes) {
  return bytes > 4 * kGiB ? fmt::format("{}G", round_up(bytes, kGiB) / kGiB)
                          : fmt::format("{}M", round_up(bytes, kMiB) / kMiB);
}

}  // namespace brickcache
