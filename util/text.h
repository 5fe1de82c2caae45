// Taking text apart, whatever the locale.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace brickcache {

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);
std::string_view without_bom(std::string_view text);

/// The bytes up to the first letter that is no digit of Base64, such as its padding.
std::string from_base64(std::string_view text);

/// Split at any of `separators`, with no empty parts.
std::vector<std::string> words_of(std::string_view text, std::string_view separators = " \t\r\n");

/// Without the spaces around each part.
std::vector<std::string_view> split_at(std::string_view text, char separator);

}  // namespace brickcache
