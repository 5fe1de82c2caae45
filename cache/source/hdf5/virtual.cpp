#include "cache/source/hdf5/virtual.h"

#include <fmt/format.h>

#include <algorithm>

namespace brickcache {
namespace {

constexpr int kMaxVirtualDepth = 4;
constexpr std::size_t kMaxVirtualSources = 20'000;
constexpr std::size_t kMaxOpenVirtualSources = 32;

Error of_source(const Hdf5Mapping& mapping, const Error& error) {
  const bool of_the_whole = error.code() == ErrorCode::unsupported || error.code() == ErrorCode::over_limit;
  return {of_the_whole ? error.code() : ErrorCode::unreadable,
          fmt::format("its source {} in {}: {}", mapping.source_name(), mapping.source_path(), error.what())};
}

void fill_selection(const Hdf5Array& array, hid_t type, hid_t selection, std::byte* memory) {
  std::uint64_t fill = 0;
  H5D_fill_value_t defined{};
  hdf5_check(H5Pfill_value_defined(array.creation.get(), &defined), "read the fill value");
  if (defined == H5D_FILL_VALUE_USER_DEFINED)
    hdf5_check(H5Pget_fill_value(array.creation.get(), type, &fill), "read the fill value");
  hdf5_check(H5Dfill(&fill, type, memory, type, selection), "fill");
}

}  // namespace

VirtualSources::VirtualSources(const Hdf5Array& array, const Axes& axes, Files& files)
    : array_(array), files_(files) {
  for (std::size_t i = 0, count = mappings_of(array); i < count; ++i) {
    const auto [first, last] = Hdf5Mapping(array, i).bounds();
    Part part{i, {{}, axes.spatial(array.shape, 1)}};
    if (!first.empty()) {
      part.box = {axes.spatial(first, 0), axes.spatial(last, 0) + VoxelCoord::all(1)};
      // It may be of other time points or channels.
      const StoredIndex corner = axes.position(part.box.lo);
      if (!std::ranges::equal(first, corner, std::less_equal()) ||
          !std::ranges::equal(last, corner, std::greater_equal()))
        continue;
    }
    try {
      follow({array, i}, 0);
    } catch (const Error& error) {
      // Any other failure comes again when the part is read, and costs only its bricks.
      if (error.code() != ErrorCode::unreadable) throw;
    }
    parts_.push_back(part);
  }
  if (chunk_.size() > array.shape.size()) chunk_.clear();
  if (!chunk_.empty()) chunk_.insert(chunk_.begin(), array.shape.size() - chunk_.size(), 1);
}

std::shared_ptr<Hdf5SelectionReader> VirtualSources::open(const Hdf5Mapping& mapping) {
  std::pair name(mapping.source_path(), mapping.source_name());
  if (const auto found = std::ranges::find(open_, name, &OpenSource::first); found != open_.end()) {
    open_.splice(open_.begin(), open_, found);
  } else {
    Files linked;
    open_.emplace_front(
        name, std::make_shared<Hdf5SelectionReader>(Hdf5File(name.first, linked), name.second, files_));
    if (open_.size() > kMaxOpenVirtualSources) open_.pop_back();
  }
  return open_.front().second;
}

void VirtualSources::follow(const Hdf5Mapping& mapping, int depth) {
  if (depth == kMaxVirtualDepth || ++followed_ > kMaxVirtualSources) {
    throw Error(ErrorCode::over_limit,
                fmt::format("its virtual dataset has more than {} sources, or nests them more than {} deep",
                            kMaxVirtualSources, kMaxVirtualDepth));
  }
  files_.add_part(mapping.source_path());
  try {
    const auto reader = open(mapping);
    const Hdf5Array& source = reader->array();
    files_.add_part(source.path);
    if (chunk_.empty()) chunk_ = reader->chunk_shape();
    for (std::size_t i = 0; source.layout == H5D_VIRTUAL && i < mappings_of(source); ++i)
      follow({source, i}, depth + 1);
  } catch (const Error& error) {
    throw of_source(mapping, error);
  }
}

void VirtualSources::read(const VoxelBox& box, hid_t in_file, hid_t in_memory, std::byte* memory) {
  fill_selection(array_, array_.memory_type.get(), in_memory, memory);
  for (const Part& part : parts_) {
    if (!(part.box & box).empty()) read_mapping({array_, part.mapping}, in_file, in_memory, memory, 0);
  }
}

void VirtualSources::read_mapping(const Hdf5Mapping& mapping, hid_t in_file, hid_t in_memory,
                                  std::byte* memory, int depth) try {
  if (depth == kMaxVirtualDepth) throw Error(ErrorCode::unreadable, "it is nested too deep");
  if (const auto [first, last] = mapping.bounds();
      !first.empty() && H5Sselect_intersect_block(in_file, to_hdf5(first).data(), to_hdf5(last).data()) == 0)
    return;
  files_.touch(mapping.source_path());
  const auto reader = open(mapping);
  const Hdf5Array& source = reader->array();
  files_.touch(source.path);
  const auto [place, taken] = mapping.selections(source);
  if (H5Sget_select_npoints(place.get()) == 0) return;
  const Hdf5Id to = hdf5_own(H5Sselect_project_intersection(in_file, in_memory, place.get()), "map it");
  if (H5Sget_select_npoints(to.get()) == 0) return;
  const Hdf5Id from = hdf5_own(H5Sselect_project_intersection(place.get(), taken.get(), in_file), "map it");
  const hid_t type = array_.memory_type.get();
  if (source.layout != H5D_VIRTUAL) return reader->read(from.get(), type, to.get(), memory);
  fill_selection(source, type, to.get(), memory);
  for (std::size_t i = 0, count = mappings_of(source); i < count; ++i)
    read_mapping({source, i}, from.get(), to.get(), memory, depth + 1);
} catch (const Error& error) {
  throw of_source(mapping, error);
}

}  // namespace brickcache
