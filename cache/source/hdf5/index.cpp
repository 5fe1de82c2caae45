#include "cache/source/hdf5/index.h"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <memory>
#include <sstream>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kMaxListedChunks = 1 << 18;

// Even counting chunks reads the whole index. Below this size of file, that is quick whatever the shape.
constexpr std::uint64_t kSmallFileBytes = 4 * kGiB;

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

std::uint64_t Hdf5Index::stored_bytes(const StoredIndex& origin) const {
  hsize_t bytes = 0;
  return H5Dget_chunk_storage_size(array_.dataset.get(), to_hdf5(origin).data(), &bytes) < 0 ? 0 : bytes;
}

/// How many chunks the array would have if all were written.
double Hdf5Index::places() const {
  double places = 1;
  for (std::size_t i = 0; i < chunk_shape_.size(); ++i) {
    const std::uint64_t along_axis = (array_.shape[i] - 1) / chunk_shape_[i] + 1;
    places *= static_cast<double>(along_axis);
  }
  return places;
}

std::optional<std::uint64_t> Hdf5Index::count() const {
  const Hdf5Id space = hdf5_own(H5Dget_space(array_.dataset.get()), "read the array's shape");
  hsize_t chunks = 0;
  if (H5Dget_num_chunks(array_.dataset.get(), space.get(), &chunks) < 0) return std::nullopt;
  return chunks;
}

/// The printed list is believed if it names as many different chunks as the index counts, all inside the
/// array, and an ordinary lookup finds each.
std::optional<std::vector<StoredIndex>> Hdf5Index::list(std::uint64_t chunks) const {
  std::vector<StoredIndex> origins;
  // An array with no chunks may have no index, and printing that crashes libhdf5.
  if (chunks == 0) return origins;
  std::istringstream lines(printed_index(array_.dataset.get()));
  while (lines.ignore(std::numeric_limits<std::streamsize>::max(), '[') && !lines.eof()) {
    StoredIndex& origin = origins.emplace_back(chunk_shape_.size());
    for (std::size_t i = 0; i < origin.size(); ++i) {
      char separator = 0;
      lines >> origin[i] >> separator;
      if (!lines || origin[i] % chunk_shape_[i] != 0 || origin[i] >= array_.shape[i]) return std::nullopt;
    }
    if (stored_bytes(origin) == 0) return std::nullopt;
  }
  std::ranges::sort(origins);
  if (origins.size() != chunks || std::ranges::adjacent_find(origins) != origins.end()) return std::nullopt;
  return origins;
}

std::optional<std::vector<StoredIndex>> Hdf5Index::written() const {
  const auto chunks = count();
  // A file that compresses well looks sparse by its size, and requests wait for this.
  const bool worth_listing = chunks && *chunks <= kMaxListedChunks && static_cast<double>(*chunks) < places();
  return worth_listing ? list(*chunks) : std::nullopt;
}

bool Hdf5Index::audit() const {
  H5D_chunk_index_t kind{};
  hsize_t file_bytes = 0;
  hdf5_check(H5Dget_chunk_index_type(array_.dataset.get(), &kind), "read the kind of chunk index");
  hdf5_check(H5Fget_filesize(array_.file.get(), &file_bytes), "read the file's size");
  // The newer kinds have checksums, which libhdf5 tests.
  if (kind != H5D_CHUNK_IDX_BTREE || (places() > kMaxListedChunks && file_bytes > kSmallFileBytes))
    return true;
  const auto chunks = count();
  if (!chunks || static_cast<double>(*chunks) >= places()) return false;
  return *chunks > kMaxListedChunks || list(*chunks);
}

void Hdf5Index::require_sound() {
  if (!sound_) sound_ = audit();
  if (!*sound_) throw Error(ErrorCode::unreadable, "the array's chunk index is damaged");
}

}  // namespace brickcache
