#include "cache/source/tiff/pages.h"

#include <fmt/format.h>

#include "cache/source/raw/raw_array.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxTiffPages = 1 << 20;
constexpr std::uint64_t kMaxTags = 4096;  // As in libtiff.
constexpr std::uint64_t kUsualTableBytes = 512;
constexpr std::uint16_t kSubfileTypeTag = 254;
constexpr std::uint16_t kImageLengthTag = 257;

}  // namespace

TiffPages::TiffPages(const std::string& path) {
  const auto file = open_bytes(path);
  const auto broken = [&](const char* how) {
    return Error(ErrorCode::unreadable,
                 fmt::format("cannot read page {} of {}: {}", all.size() + 1, path, how));
  };
  std::string bytes;
  const auto load = [&](std::uint64_t offset, std::uint64_t least, std::uint64_t wanted) {
    if (offset > file->size() || file->size() - offset < least)
      throw broken("the file is truncated, or damaged");
    bytes.resize(std::min(wanted, file->size() - offset));
    file->read(offset, std::as_writable_bytes(std::span(bytes)));
  };
  load(0, 8, 16);
  const bool big_endian = bytes.starts_with('M');
  const std::size_t word = header_field<std::uint16_t>(bytes, 2, big_endian) == 43 ? 8 : 4;
  const auto number = [&](std::size_t at, std::size_t size) -> std::uint64_t {
    return size == 2   ? header_field<std::uint16_t>(bytes, at, big_endian)
           : size == 4 ? header_field<std::uint32_t>(bytes, at, big_endian)
                       : header_field<std::uint64_t>(bytes, at, big_endian);
  };
  // A page is a count, so many entries, and the offset of the next. An entry is a tag, a type, a count and a
  // value.
  const std::size_t count_bytes = word == 8 ? 8 : 2;
  const std::size_t entry_bytes = 4 + 2 * word;
  for (std::uint64_t page = number(word, word); page != 0;) {
    if (all.size() == kMaxTiffPages)
      throw Error(ErrorCode::over_limit, fmt::format("it has more than {} pages", kMaxTiffPages));
    if (!all.empty() && all[all.size() / 2] == page) throw broken("its pages form a loop");
    load(page, count_bytes, kUsualTableBytes);
    const std::uint64_t tags = number(0, count_bytes);
    if (tags > kMaxTags) throw broken("its list of tags is damaged");
    const std::size_t end = count_bytes + tags * entry_bytes;
    if (bytes.size() < end + word) load(page, end + word, end + word);
    bool is_image = false;
    bool thumbnail = false;
    for (std::size_t at = count_bytes; at < end; at += entry_bytes) {
      is_image = is_image || number(at, 2) == kImageLengthTag;
      if (number(at, 2) != kSubfileTypeTag) continue;
      const std::uint64_t type = number(at + 2, 2);  // 3 is SHORT, and 16 is LONG8.
      thumbnail = (number(at + 4 + word, type == 3 ? 2 : type == 16 ? word : 4) & 1U) != 0;
    }
    if (!is_image) throw broken("its list of tags is damaged");
    if (!thumbnail) full.push_back(page);
    all.push_back(page);
    page = number(end, word);
  }
  if (all.empty()) throw broken("there is none");
}

}  // namespace brickcache
