#include "cache/source/hdf5_virtual.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>

#include "cache/source/chunked.h"

namespace brickcache {
namespace {

constexpr int kMaxVirtualDepth = 4;

std::size_t mappings_of(const Hdf5Array& array) {
  std::size_t count = 0;
  hdf5_check(H5Pget_virtual_count(array.creation.get(), &count), "count the virtual dataset's sources");
  return count;
}

template <class Getter>
std::string mapping_name(const Hdf5Array& array, std::size_t mapping, Getter get) {
  std::string name(kMaxNameBytes, '\0');
  const ssize_t length = get(array.creation.get(), mapping, name.data(), name.size());
  hdf5_check(length, "read a source's name");
  name.resize(std::min(name.size(), static_cast<std::size_t>(length)));
  for (std::size_t at = 0; (at = name.find('%', at)) != std::string::npos; name.erase(at++, 1)) {
    if (name.compare(at, 2, "%%") != 0)
      throw Error(ErrorCode::unsupported,
                  "virtual datasets whose sources are named by a pattern are not supported");
  }
  return name;
}

/// The first and last place of a selection along each axis. Empty if it has no end, or selects nothing.
std::pair<std::vector<hsize_t>, std::vector<hsize_t>> bounds_of(hid_t space) {
  const auto rank = static_cast<std::size_t>(std::max(H5Sget_simple_extent_ndims(space), 0));
  std::pair bounds{std::vector<hsize_t>(rank), std::vector<hsize_t>(rank)};
  if (rank == 0 || H5Sget_select_bounds(space, bounds.first.data(), bounds.second.data()) < 0 ||
      std::ranges::max(bounds.second) > INT64_MAX)
    return {};
  return bounds;
}

/// libhdf5 keeps every source open, and one that it cannot open is fill too.
std::size_t max_sources() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  return std::min<std::size_t>(limit.rlim_cur / 5, 20'000);
}

}  // namespace

VirtualSources::VirtualSources(const Hdf5Array& array, const Axes& axes, Files& files) : files_(files) {
  for (std::size_t i = 0, count = mappings_of(array); i < count; ++i) {
    const auto [first, last] =
        bounds_of(hdf5_own(H5Pget_virtual_vspace(array.creation.get(), i), "read a source's place").get());
    Part part{{{}, axes.spatial(array.shape, 1)}};
    if (!first.empty()) {
      part.box = {axes.spatial({first.begin(), first.end()}, 0),
                  axes.spatial({last.begin(), last.end()}, 0) + VoxelCoord::all(1)};
      // It may be of other time points or channels.
      const StoredIndex corner = axes.position(part.box.lo);
      if (!std::ranges::equal(first, corner, std::less_equal()) ||
          !std::ranges::equal(last, corner, std::greater_equal()))
        continue;
    }
    try {
      follow(array, i, part, 0);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::unsupported || error.code() == ErrorCode::over_limit) throw;
      part.lost = std::make_shared<Error>(ErrorCode::unreadable, error.what());
    }
    parts_.push_back(std::move(part));
  }
  if (chunk_.size() > array.shape.size()) chunk_.clear();
  if (!chunk_.empty()) chunk_.insert(chunk_.begin(), array.shape.size() - chunk_.size(), 1);
}

void VirtualSources::follow(const Hdf5Array& array, std::size_t mapping, Part& part, int depth) {
  if (depth == kMaxVirtualDepth || ++followed_ > max_sources())
    throw Error(ErrorCode::over_limit,
                fmt::format("its virtual dataset has more than {} sources, or nests them more than {} deep",
                            max_sources(), kMaxVirtualDepth));
  const std::string own = hdf5_file_name(array.dataset.get());
  const std::string name = mapping_name(array, mapping, H5Pget_virtual_filename);
  const std::string dataset = mapping_name(array, mapping, H5Pget_virtual_dsetname);
  const std::string path = part.paths.emplace_back(name == "." ? own : hdf5_linked_path(own, name));
  files_.add_part(path);
  try {
    Files linked;
    const Hdf5Array source(Hdf5File(path, linked), dataset);
    const std::string holder = part.paths.emplace_back(hdf5_file_name(source.dataset.get()));
    files_.add_part(holder);
    const Hdf5Id space =
        hdf5_own(H5Pget_virtual_srcspace(array.creation.get(), mapping), "read a source's place");
    const std::vector<hsize_t> last = H5Sget_select_type(space.get()) == H5S_SEL_ALL
                                          ? std::vector<hsize_t>()
                                          : bounds_of(space.get()).second;
    if (!last.empty() && !std::ranges::equal(last, source.shape, std::less()))
      throw Error(ErrorCode::unreadable, "it is smaller than the part that is taken from it");
    const Hdf5Id place =
        hdf5_own(H5Pget_virtual_vspace(array.creation.get(), mapping), "read a source's place");
    if (H5Sget_select_type(space.get()) == H5S_SEL_ALL &&
        std::cmp_not_equal(bytes_in(source.shape, 1), H5Sget_select_npoints(place.get())))
      throw Error(ErrorCode::unreadable, fmt::format("it is {}, which is not the size of its place",
                                                     stored_shape_text(source.shape)));
    if (chunk_.empty() && source.layout == H5D_CHUNKED) {
      std::vector<hsize_t> shape(source.shape.size());
      hdf5_check(H5Pget_chunk(source.creation.get(), static_cast<int>(shape.size()), shape.data()),
                 "read the chunk shape");
      chunk_.assign(shape.begin(), shape.end());
    }
    for (std::size_t i = 0; source.layout == H5D_VIRTUAL && i < mappings_of(source); ++i)
      follow(source, i, part, depth + 1);
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("its source {} in {}: {}", dataset, path, error.what()));
  }
}

void VirtualSources::require(const VoxelBox& box) const {
  for (const Part& part : parts_) {
    if ((part.box & box).empty()) continue;
    for (const std::string& path : part.paths) files_.touch(path);
    if (part.lost) throw Error(*part.lost);
  }
}

}  // namespace brickcache
