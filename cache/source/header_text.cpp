#include "cache/source/header_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <utility>

#include "proto/error.h"
#include "util/text.h"

namespace brickcache {
namespace {

struct Unit {
  std::string_view name;
  double meters;
  std::string_view spellings;
};

constexpr std::array<Unit, 9> kUnits{
    {{"degree", 0,
      "deg degree_east degrees_east degree_e degrees_e degreee degreese degree_north degrees_north degree_n "
      "degrees_n degreen degreesn"},
     {"angstrom", 1e-10, "\u00c5 \u212b"},
     {"nanometer", 1e-9, "nm nanometre"},
     {"micrometer", 1e-6, "um \u00b5m \u03bcm \xb5m \\u00b5m micron micrometre"},
     {"millimeter", 1e-3, "mm millimetre"},
     {"centimeter", 1e-2, "cm centimetre"},
     {"inch", 0.0254, "in inches"},
     {"meter", 1, "m metre"},
     {"kilometer", 1e3, "km kilometre"}}};

const Unit* find_unit(std::string_view spelling) {
  const std::string text = lower_case(trimmed(spelling));
  for (const Unit& unit : kUnits) {
    for (const std::string& word : words_of(fmt::format("{} {}", unit.name, unit.spellings))) {
      if (text == word || (word.size() > 4 && text == word + "s")) return &unit;
    }
  }
  return nullptr;
}

template <class Number>
Number parse_whole(std::string_view text, std::string_view what, const char* kind) {
  text = trimmed(text);
  const std::string_view digits = text.substr(text.starts_with('+') ? 1 : 0);
  Number value{};
  const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), value);
  if (failure != std::errc() || end != digits.end())
    throw Error(ErrorCode::unreadable,
                fmt::format("its {} is '{}', which is not {}", what, text.substr(0, 80), kind));
  return value;
}

}  // namespace

HeaderLines::HeaderLines(std::string_view text)
    : text_(text),
      line_end_(text.substr(std::min(text.find_first_of("\r\n"), text.size()), 3).find('\n') ==
                        std::string_view::npos
                    ? '\r'
                    : '\n') {}

std::optional<std::string_view> HeaderLines::next() {
  if (offset_ >= text_.size()) return std::nullopt;
  const std::size_t end = std::min(text_.find(line_end_, offset_), text_.size());
  const std::size_t start = std::exchange(offset_, end + 1);
  return trimmed(text_.substr(start, end - start));
}

double number_in(std::string_view text, std::string_view what) {
  return parse_whole<double>(text, what, "a number");
}

std::int64_t integer_in(std::string_view text, std::string_view what) {
  return parse_whole<std::int64_t>(text, what, "a whole number");
}

std::uint64_t size_in(std::string_view text, std::string_view what) {
  const std::int64_t size = integer_in(text, what);
  if (size < 1)
    throw Error(ErrorCode::unreadable, fmt::format("its {} is {}, which is not a size", what, size));
  return static_cast<std::uint64_t>(size);
}

std::vector<double> numbers_in(std::string_view text, std::string_view what) {
  std::vector<double> numbers;
  for (const std::string& word : words_of(text))
    numbers.push_back(number_in(word, what));  // NOLINT(performance-inefficient-vector-operation)
  return numbers;
}

std::string unit_name(std::string_view unit) {
  const Unit* known = find_unit(unit);
  return std::string(known != nullptr ? known->name : trimmed(unit).substr(0, 80));
}

double unit_length(std::string_view unit) {
  const Unit* known = find_unit(unit);
  return known != nullptr ? known->meters : 0;
}

std::string beside(const std::string& header, std::string name) {
  // As Windows writes a relative path.
  std::ranges::replace(name, '\\', '/');
  return std::filesystem::path(header).parent_path() / name;
}

}  // namespace brickcache
