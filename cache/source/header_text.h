// The numbers, units and file names of text headers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace brickcache {

/// The lines of a header that voxels may follow. Those may start with any byte, so the first line decides how
/// lines end.
class HeaderLines {
 public:
  explicit HeaderLines(std::string_view text);

  /// Trimmed. Nothing at the end of the text.
  std::optional<std::string_view> next();

  /// Of what follows that line and its end.
  std::size_t offset() const { return offset_; }

 private:
  std::string_view text_;
  char line_end_;
  std::size_t offset_ = 0;
};

/// These throw `unreadable`, naming `what`. A size is a whole number from 1 up.
double number_in(std::string_view text, std::string_view what);
std::int64_t integer_in(std::string_view text, std::string_view what);
std::uint64_t size_in(std::string_view text, std::string_view what);
std::vector<double> numbers_in(std::string_view text, std::string_view what);

/// "micrometer" for um, µm, micron and so on. A unit that it does not know stays as it is.
std::string unit_name(std::string_view unit);

/// In meters, or 0 if the unit is not one of length.
double unit_length(std::string_view unit);

/// A file that a header names, from the header's own folder.
std::string beside(const std::string& header, std::string name);

}  // namespace brickcache
