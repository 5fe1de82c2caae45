#include "cache/source/hdf5_chunks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <sstream>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::size_t kChecksumBytes = 4;
constexpr hsize_t kMaxListedChunks = 1 << 18;

/// Memory that is not cleared first.
class Buffer {
 public:
  Buffer() = default;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the standard spells it so.
  explicit Buffer(std::size_t size) : data_(std::make_unique_for_overwrite<std::byte[]>(size)), size_(size) {}
  Bytes bytes() const { return {data_.get(), size_}; }

 private:
  std::unique_ptr<std::byte[]> data_;  // NOLINT(modernize-avoid-c-arrays)
  std::size_t size_ = 0;
};

bool is_compressor(H5Z_filter_t id) {
  return id == H5Z_FILTER_DEFLATE || id == kLz4Filter;
}

/// libhdf5 1.10 walks a chunk index in one pass only to print it: asking for the nth chunk starts over
/// each time. Its lines end in the chunk's origin, as "[0, 64, 128, 0]".
std::string printed_index(hid_t dataset) {
  char* text = nullptr;
  std::size_t size = 0;
  std::FILE* capture = ::open_memstream(&text, &size);
  if (capture == nullptr) throw std::bad_alloc();
  std::swap(stdout, capture);
  H5Ddebug(dataset);
  std::swap(stdout, capture);
  std::fclose(capture);
  const std::unique_ptr<char, decltype(&std::free)> owner(text, std::free);
  return {text, size};
}

}  // namespace

Hdf5Chunks::Hdf5Chunks(const Hdf5Array& array) : array_(array), bytes_(width_of(array.type)) {
  const hid_t creation = array.creation.get();
  std::vector<hsize_t> shape(array.shape.size());
  hdf5_check(H5Pget_chunk(creation, static_cast<int>(shape.size()), shape.data()), "read the chunk shape");
  shape_.assign(shape.begin(), shape.end());
  for (const std::uint64_t length : shape_) {
    if (length == 0 || __builtin_mul_overflow(bytes_, length, &bytes_)) {
      throw Error(ErrorCode::unreadable, "its chunk shape, " + stored_shape_text(shape_) + ", is impossible");
    }
  }
  unsigned options = 0;
  hdf5_check(H5Pget_chunk_opts(creation, &options), "read the chunk options");
  partial_chunks_unfiltered_ = (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0;

  for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
    Filter& filter = filters_.emplace_back();
    std::array<char, 80> name{};
    std::size_t parameters = 1;
    filter.id = H5Pget_filter2(creation, static_cast<unsigned>(i), nullptr, &parameters,
                               &filter.first_parameter, name.size() - 1, name.data(), nullptr);
    hdf5_check(filter.id, "read the array's filters");
    filter.name = filter.id == H5Z_FILTER_DEFLATE ? "gzip" : filter.id == kLz4Filter ? "lz4" : name.data();
  }
  const auto known = [](const Filter& filter) {
    return is_compressor(filter.id) || filter.id == H5Z_FILTER_SHUFFLE || filter.id == H5Z_FILTER_FLETCHER32;
  };
  decodable_ = array.plain_bits && std::ranges::all_of(filters_, known) &&
               std::ranges::count_if(filters_, is_compressor, &Filter::id) <= 1;
}

std::string Hdf5Chunks::codec() const {
  std::string text;
  for (const Filter& filter : filters_) {
    const bool named = filter.id < H5Z_FILTER_RESERVED || filter.id == kLz4Filter;
    text += (text.empty() ? "" : "+") + (named ? filter.name : fmt::format("filter {}", filter.id));
  }
  return text.empty() ? "none" : text;
}

std::optional<std::string> Hdf5Chunks::missing_filter() const {
  for (const Filter& filter : filters_) {
    if (H5Zfilter_avail(filter.id) > 0) continue;
    return fmt::format("filter {}{}", filter.id, filter.name.empty() ? "" : " (" + filter.name + ")");
  }
  return std::nullopt;
}

/// 0 if the chunk is unwritten or cannot be looked up.
std::uint64_t Hdf5Chunks::stored_bytes(const StoredIndex& origin) const {
  hsize_t bytes = 0;
  return H5Dget_chunk_storage_size(array_.dataset.get(), to_hdf5(origin).data(), &bytes) < 0 ? 0 : bytes;
}

bool Hdf5Chunks::is_partial(const StoredIndex& origin) const {
  for (std::size_t i = 0; i < origin.size(); ++i) {
    if (origin[i] + shape_[i] > array_.shape[i]) return true;
  }
  return false;
}

bool Hdf5Chunks::decode(const StoredIndex& origin, Bytes out) const {
  if (!decodable_) return false;
  const std::uint64_t size = stored_bytes(origin);
  if (size == 0) return false;
  // LZ4 in blocks of a few bytes is the worst that any of these filters does to a chunk.
  if (size > 2 * bytes_ + 64 * kKiB) {
    throw Error(ErrorCode::unreadable,
                fmt::format("the index gives it {} bytes, where it has {}", size, bytes_));
  }
  const bool direct = filters_.empty() && size == bytes_;
  const Buffer buffer(direct ? 0 : size);
  const Bytes stored = direct ? out : buffer.bytes();
  std::uint32_t skipped = 0;
  if (H5Dread_chunk(array_.dataset.get(), H5P_DEFAULT, to_hdf5(origin).data(), &skipped, stored.data()) < 0) {
    return false;
  }
  // Such a chunk's mask does not say so.
  if (partial_chunks_unfiltered_ && is_partial(origin)) skipped = ~0U;
  if (!unfilter(stored, skipped, out)) return false;
  if (array_.big_endian) swap_byte_order(out, width_of(array_.type));
  return true;
}

bool Hdf5Chunks::unfilter(ConstBytes stored, std::uint32_t skipped, Bytes out) const {
  std::vector<const Filter*> applied;
  for (std::size_t i = 0; i < filters_.size(); ++i) {
    if ((skipped >> i & 1U) == 0) applied.push_back(&filters_[i]);
  }
  ConstBytes data = stored;
  Buffer current;
  while (!applied.empty()) {
    const Filter& filter = *applied.back();
    applied.pop_back();
    if (filter.id == H5Z_FILTER_FLETCHER32) {
      std::uint32_t checksum = 0;
      if (data.size() < kChecksumBytes)
        throw Error(ErrorCode::unreadable, "it is too short to have its checksum");
      std::memcpy(&checksum, data.last(kChecksumBytes).data(), kChecksumBytes);
      data = data.first(data.size() - kChecksumBytes);
      // libhdf5 has the last word: it also accepts what its early versions wrote.
      if (checksum != fletcher32(data)) return false;
      continue;
    }
    const auto checksums =
        static_cast<std::size_t>(std::ranges::count(applied, H5Z_FILTER_FLETCHER32, &Filter::id));
    const std::size_t size = is_compressor(filter.id) ? bytes_ + checksums * kChecksumBytes : data.size();
    Buffer next(applied.empty() ? 0 : size);
    const Bytes target = applied.empty() ? out : next.bytes();
    if (filter.id == H5Z_FILTER_DEFLATE) inflate_zlib(data, target);
    if (filter.id == kLz4Filter) decode_hdf5_lz4(data, target);
    if (filter.id == H5Z_FILTER_SHUFFLE) unshuffle(data, target, filter.first_parameter);
    data = target;
    current = std::move(next);
  }
  if (data.size() != out.size()) {
    throw Error(ErrorCode::unreadable, fmt::format("it holds {} bytes, not {}", data.size(), out.size()));
  }
  if (data.data() != out.data()) std::ranges::copy(data, out.begin());
  return true;
}

std::optional<std::vector<StoredIndex>> Hdf5Chunks::written() const {
  const hid_t dataset = array_.dataset.get();
  const Hdf5Id space = hdf5_own(H5Dget_space(dataset), "read the array's shape");
  hsize_t count = 0;
  if (H5Dget_num_chunks(dataset, space.get(), &count) < 0 || count > kMaxListedChunks) return std::nullopt;

  // The printed list is only a lead. It is believed if it names as many different chunks as the index
  // counts, and each is found by an ordinary lookup.
  std::vector<StoredIndex> origins;
  std::istringstream lines(printed_index(dataset));
  while (lines.ignore(std::numeric_limits<std::streamsize>::max(), '[') && !lines.eof()) {
    StoredIndex& origin = origins.emplace_back(shape_.size());
    for (std::size_t i = 0; i < origin.size(); ++i) {
      char separator = 0;
      lines >> origin[i] >> separator;
      if (!lines || origin[i] % shape_[i] != 0 || origin[i] >= array_.shape[i]) return std::nullopt;
    }
    if (stored_bytes(origin) == 0) return std::nullopt;
  }
  std::ranges::sort(origins);
  if (origins.size() != count || std::ranges::adjacent_find(origins) != origins.end()) return std::nullopt;
  return origins;
}

}  // namespace brickcache
