#include "cache/source/tiff/tags.h"

#include <algorithm>

#include "cache/source/raw/raw_array.h"
#include "proto/byte_size.h"

namespace brickcache {

TiffTags::TiffTags(const std::string& path, std::uint64_t page) : file_(open_bytes(path)) {
  const std::string head = bytes_at(0, 4);
  const bool big_endian = head.starts_with('M');
  const bool big = header_field<std::uint16_t>(head + "....", 2, big_endian) == 43;
  // An entry is its tag and type, then a count and a place, each of one word.
  const std::size_t word = big ? 8 : 4;
  const std::size_t entry_bytes = 4 + 2 * word;
  const auto word_at = [&](const std::string& bytes, std::size_t at) -> std::uint64_t {
    return big ? header_field<std::uint64_t>(bytes, at, big_endian)
               : header_field<std::uint32_t>(bytes, at, big_endian);
  };
  const std::string start = bytes_at(page, 8);
  const std::uint64_t entries = big ? word_at(start, 0) : header_field<std::uint16_t>(start, 0, big_endian);
  const std::uint64_t first = page + (big ? 8 : 2);
  const std::string table = bytes_at(first, std::min<std::uint64_t>(entries, UINT16_MAX) * entry_bytes);
  for (std::size_t at = 0; at + entry_bytes <= table.size(); at += entry_bytes) {
    const std::uint64_t values = word_at(table, at + 4);
    entries_.push_back({header_field<std::uint16_t>(table, at, big_endian), values,
                        values <= word ? first + at + 4 + word : word_at(table, at + 4 + word)});
  }
}

std::string TiffTags::bytes_at(std::uint64_t offset, std::uint64_t bytes) const {
  std::string text(std::min(bytes, file_->size() - std::min(offset, file_->size())), '\0');
  file_->read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::uint64_t TiffTags::count(std::uint16_t tag) const {
  const auto found = std::ranges::find(entries_, tag, &Entry::tag);
  return found == entries_.end() ? 0 : found->count;
}

std::vector<std::string> TiffTags::texts(std::uint16_t tag) const {
  constexpr std::size_t kMaxRepeats = 4;
  std::vector<std::string> all;
  for (const Entry& entry : entries_) {
    if (entry.tag == tag && all.size() < kMaxRepeats)
      all.push_back(bytes_at(entry.offset, std::min(entry.count, 4 * kMiB)));
  }
  return all;
}

std::string TiffTags::text(std::uint16_t tag) const {
  const std::vector<std::string> all = texts(tag);
  return all.empty() ? "" : all[0];
}

}  // namespace brickcache
