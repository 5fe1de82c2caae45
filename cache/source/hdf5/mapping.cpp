#include "cache/source/hdf5/mapping.h"

#include <fmt/format.h>

#include <algorithm>

namespace brickcache {
namespace {

constexpr const char* kReadPlace = "read a source's place";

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

/// A selection that goes on along one axis for as long as its dataset grows.
struct Endless {
  std::size_t axis = 0;
  std::vector<hsize_t> start, stride, count, block;

  static std::optional<Endless> of(hid_t space) {
    if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS || H5Sis_regular_hyperslab(space) <= 0)
      return std::nullopt;
    const std::vector<hsize_t> zeros(static_cast<std::size_t>(H5Sget_simple_extent_ndims(space)));
    Endless slab{0, zeros, zeros, zeros, zeros};
    hdf5_check(H5Sget_regular_hyperslab(space, slab.start.data(), slab.stride.data(), slab.count.data(),
                                        slab.block.data()),
               kReadPlace);
    while (slab.axis < zeros.size() &&
           std::max(slab.count[slab.axis], slab.block[slab.axis]) != H5S_UNLIMITED)
      ++slab.axis;
    if (slab.axis == zeros.size()) return std::nullopt;
    if (slab.block[slab.axis] == H5S_UNLIMITED) slab.stride[slab.axis] = slab.block[slab.axis] = 1;
    if (slab.block[slab.axis] == 0 || slab.stride[slab.axis] < slab.block[slab.axis])
      throw Error(ErrorCode::unreadable, "its mapping is damaged");
    return slab;
  }

  hsize_t slices_within(const StoredIndex& shape) const {
    const hsize_t length = shape[axis] - std::min<hsize_t>(shape[axis], start[axis]);
    return length / stride[axis] * block[axis] + std::min(length % stride[axis], block[axis]);
  }

  void select_first(hid_t space, hsize_t slices) {
    const auto add = [&] {
      if (count[axis] * block[axis] > 0)
        hdf5_check(H5Sselect_hyperslab(space, H5S_SELECT_OR, start.data(), stride.data(), count.data(),
                                       block.data()),
                   kReadPlace);
    };
    hdf5_check(H5Sselect_none(space), kReadPlace);
    count[axis] = slices / block[axis];
    add();
    start[axis] += std::exchange(count[axis], 1) * stride[axis];
    block[axis] = slices % block[axis];
    add();
  }
};

}  // namespace

std::size_t mappings_of(const Hdf5Array& array) {
  std::size_t count = 0;
  hdf5_check(H5Pget_virtual_count(array.creation.get(), &count), "count the virtual dataset's sources");
  return count;
}

std::string Hdf5Mapping::source_path() const {
  const std::string own = hdf5_file_name(array_.dataset.get());
  const std::string name = mapping_name(array_, index_, H5Pget_virtual_filename);
  return name == "." ? own : hdf5_linked_path(own, name);
}

std::string Hdf5Mapping::source_name() const {
  return mapping_name(array_, index_, H5Pget_virtual_dsetname);
}

Hdf5Id Hdf5Mapping::place() const {
  return hdf5_own(H5Pget_virtual_vspace(array_.creation.get(), index_), kReadPlace);
}

std::pair<StoredIndex, StoredIndex> Hdf5Mapping::bounds() const {
  const auto [first, last] = bounds_of(place().get());
  if (first.size() != array_.shape.size()) return {};
  return {{first.begin(), first.end()}, {last.begin(), last.end()}};
}

Hdf5Mapping::Selections Hdf5Mapping::selections(const Hdf5Array& source) const {
  const auto fitted = [](Hdf5Id space, const Hdf5Array& to) {
    Hdf5Id whole = hdf5_own(H5Dget_space(to.dataset.get()), kReadPlace);
    if (H5Sget_select_type(space.get()) == H5S_SEL_ALL) return whole;
    if (std::cmp_not_equal(H5Sget_simple_extent_ndims(space.get()), to.shape.size()))
      throw Error(ErrorCode::unreadable, "it has another number of axes than its mapping");
    hdf5_check(H5Sextent_copy(space.get(), whole.get()), kReadPlace);
    return space;
  };
  Selections both{
      fitted(place(), array_),
      fitted(hdf5_own(H5Pget_virtual_srcspace(array_.creation.get(), index_), kReadPlace), source)};
  const hid_t in_array = both.in_array.get();
  const hid_t in_source = both.in_source.get();
  if (auto to = Endless::of(in_array), from = Endless::of(in_source); to && from) {
    const hsize_t slices = std::min(to->slices_within(array_.shape), from->slices_within(source.shape));
    to->select_first(in_array, slices);
    from->select_first(in_source, slices);
  }
  if (H5Sselect_valid(in_source) <= 0)
    throw Error(ErrorCode::unreadable, "it is smaller than the part that is taken from it");
  if (H5Sget_select_npoints(in_source) != H5Sget_select_npoints(in_array)) {
    throw Error(ErrorCode::unreadable,
                fmt::format("it is {}, which is not the size of its place", stored_shape_text(source.shape)));
  }
  return both;
}

}  // namespace brickcache
