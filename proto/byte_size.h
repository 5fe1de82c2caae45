#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace brickcache {

inline constexpr std::uint64_t kKiB = std::uint64_t{1} << 10;
inline constexpr std::uint64_t kMiB = std::uint64_t{1} << 20;
inline constexpr std::uint64_t kGiB = std::uint64_t{1} << 30;

constexpr std::uint64_t round_down(std::uint64_t bytes, std::uint64_t unit) {
  return bytes / unit * unit;
}

constexpr std::uint64_t round_up(std::uint64_t bytes, std::uint64_t unit) {
  return round_down(bytes + unit - 1, unit);
}

/// Reads "512M", "1.5G", "8GiB" or plain bytes. Units are powers of 1024. Throws `bad_request`.
std::uint64_t parse_size(std::string_view text);

/// "1.5 GiB".
std::string size_text(std::uint64_t bytes);

/// The least whole number of M or G that covers `bytes`, ready to paste after an option.
std::string size_argument(std::uint64_t bytes);

}  // namespace brickcache
