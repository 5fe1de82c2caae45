#include "server/settings/config_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "proto/byte_size.h"
#include "proto/error.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxConfigBytes = 64 * kKiB;

[[noreturn]] void refuse_line(int line, std::string_view why) {
  throw Error(ErrorCode::bad_request, fmt::format("line {}: {}", line, why));
}

/// No-break spaces too, which come with text that is pasted from a page.
std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kNoBreak = "\u00a0";
  for (text = trimmed(text); text.starts_with(kNoBreak);) text = trimmed(text.substr(kNoBreak.size()));
  while (text.ends_with(kNoBreak)) text = trimmed(text.substr(0, text.size() - kNoBreak.size()));
  return text;
}

/// Outside quotes, a comment starts at a # or ; that follows a space.
std::string_view value_in(std::string_view rest, int line) {
  if (rest.starts_with("“") || rest.starts_with("‘"))
    refuse_line(line, "write the value with straight quotes, or none");
  if (rest.starts_with('"') || rest.starts_with('\'')) {
    const std::size_t end = rest.find(rest[0], 1);
    if (end == std::string_view::npos) refuse_line(line, "a quote is not closed");
    if (const std::string_view after = without_blanks(rest.substr(end + 1));
        !after.empty() && after.find_first_of("#;") != 0)
      refuse_line(line, "there is more after the closing quote");
    return rest.substr(1, end - 1);
  }
  for (std::size_t i = 0; i < rest.size(); ++i) {
    if ((rest[i] == '#' || rest[i] == ';') && (i == 0 || rest[i - 1] == ' ' || rest[i - 1] == '\t'))
      return without_blanks(rest.substr(0, i));
  }
  return rest;
}

}  // namespace

std::vector<Setting> parse_config(std::string_view text) {
  if (text.find('\0') != std::string_view::npos)
    throw Error(ErrorCode::bad_request, "it is not plain text: save it as UTF-8");
  std::vector<Setting> settings;
  text = without_bom(text);
  for (int number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    std::string_view line = without_blanks(text.substr(0, end));
    text.remove_prefix(std::min(text.size(), end + (text.substr(end).starts_with("\r\n") ? 2 : 1)));
    if (line.empty() || line.find_first_of("#;") == 0) continue;
    if (line.starts_with('[')) refuse_line(number, "the file has no sections: remove this line");
    if (line.starts_with("--")) line.remove_prefix(2);
    const std::size_t name_end = std::min(line.find_first_of("=: \t\xc2"), line.size());
    std::string name = lower_case(line.substr(0, name_end));
    std::ranges::replace(name, '_', '-');
    std::string_view rest = without_blanks(line.substr(name_end));
    const bool bare = rest.empty() || rest.find_first_of("#;") == 0;
    if (rest.starts_with('=') || (name_end < line.size() && line[name_end] == ':') || rest.starts_with(": "))
      rest = without_blanks(rest.substr(1));
    if (const auto earlier = std::ranges::find(settings, name, &Setting::name); earlier != settings.end())
      refuse_line(number, fmt::format("{:?} is set in line {} too: remove one of them", name, earlier->line));
    settings.push_back({number, std::move(name), std::string(value_in(rest, number)), bare});
  }
  return settings;
}

std::vector<Setting> read_config(const std::string& path) {
  std::string text(kMaxConfigBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file || file.read(text.data(), std::ssize(text)).bad())
    throw_errno("cannot read it", ErrorCode::bad_request);
  if (!file.eof())
    throw Error(ErrorCode::bad_request, "it is past the limit of " + size_text(kMaxConfigBytes));
  text.resize(static_cast<std::size_t>(file.gcount()));
  return parse_config(text);
}

}  // namespace brickcache
