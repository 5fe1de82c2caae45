// NumPy's .npy: a signature, a version, a length, and a Python dictionary of that length.
#include <fmt/format.h>

#include <regex>

#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/raw/raw_array.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// The one group of `value`, after the key.
std::optional<std::string> npy_entry(const std::string& dictionary, const char* key, const char* value) {
  std::smatch match;
  if (!std::regex_search(dictionary, match, std::regex(fmt::format(R"(['"]{}['"]\s*:\s*{})", key, value))))
    return std::nullopt;
  return match.str(1);
}

}  // namespace

Source open_npy(const Opening& opening, const FileHead& start) {
  const std::string_view head = start.bytes;
  if (head.size() < 12) throw Error(ErrorCode::unreadable, "its NumPy header is truncated");
  if (head[6] < 1 || head[6] > 3)
    throw Error(ErrorCode::unsupported,
                fmt::format("version {} of NumPy's format is not supported", int{head[6]}));
  const std::size_t first = head[6] == 1 ? 10 : 12;
  const std::size_t length = head[6] == 1 ? header_field<std::uint16_t>(head, 8, false)
                                          : header_field<std::uint32_t>(head, 8, false);
  // Only the fields of a record make a longer one.
  const std::string dictionary(head.substr(first, std::min<std::size_t>(length, 1024)));
  if (npy_entry(dictionary, "descr", R"((\[))"))
    throw Error(ErrorCode::unsupported, "its elements are records: save one field of the array");
  const auto type = npy_entry(dictionary, "descr", R"(['"]([^'"]*)['"])");
  const auto fortran = npy_entry(dictionary, "fortran_order", "(True|False)");
  const auto shape = npy_entry(dictionary, "shape", R"(\(([^)]*)\))");
  if (!type || !fortran || !shape)
    throw Error(ErrorCode::unreadable, "its NumPy header is damaged or truncated");
  RawLayout layout{{},
                   stored_type(*type),
                   {},
                   {{opening.spec.path, static_cast<std::int64_t>(first + length), start.stream}}};
  // Python 2 ended long numbers in L.
  for (const std::string& word : words_of(*shape, ", L")) layout.shape.push_back(size_in(word, "length"));
  layout.axes.resize(layout.shape.size());
  layout.first_axis_fastest = fortran == "True";
  return open_raw(opening, "NumPy", std::move(layout));
}

}  // namespace brickcache
