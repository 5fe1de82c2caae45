#include "cache/source/hdf5/selection.h"

#include <algorithm>

#include "cache/model/memory_plan.h"

namespace brickcache {

Hdf5SelectionReader::Hdf5SelectionReader(const Hdf5File& file, const std::string& name, Files& files)
    : array_(file, name), files_(files) {
  if (array_.layout == H5D_CHUNKED && chunks_.emplace(array_, files).bytes() > kMaxChunkBytes)
    throw Error(ErrorCode::over_limit, "its chunks are past the limit of 1 GiB");
}

void Hdf5SelectionReader::read(hid_t from, hid_t type, hid_t to, std::byte* memory) {
  std::vector<hsize_t> first(array_.shape.size());
  std::vector<hsize_t> last(array_.shape.size());
  if (!first.empty()) hdf5_check(H5Sget_select_bounds(from, first.data(), last.data()), "map it");
  if (!chunks_) {
    array_.touch(files_, {first.begin(), first.end()}, {last.begin(), last.end()});
    return read_through_library(from, type, to, memory);
  }
  const StoredIndex& step = chunks_->shape();
  for (std::size_t i = 0; i < step.size(); ++i) first[i] -= first[i] % step[i];
  StoredIndex origin(first.begin(), first.end());
  for (std::size_t axis = 0; axis < step.size();) {
    read_chunk(*chunks_, origin, from, type, to, memory);
    for (axis = 0; axis < step.size() && (origin[axis] += step[axis]) > last[axis]; ++axis)
      origin[axis] = first[axis];
  }
}

void Hdf5SelectionReader::read_through_library(hid_t from, hid_t type, hid_t to, std::byte* memory) const {
  // Where a file says never to fill, libhdf5 leaves unwritten voxels as it finds them.
  hdf5_check(H5Dfill(nullptr, type, memory, type, to), "fill");
  hdf5_check(H5Dread(array_.dataset.get(), type, to, from, H5P_DEFAULT, memory), "read it");
}

void Hdf5SelectionReader::read_chunk(Hdf5Chunks& chunks, const StoredIndex& origin, hid_t from, hid_t type,
                                     hid_t to, std::byte* memory) const {
  std::vector<hsize_t> count = to_hdf5(chunks.shape());
  const Hdf5Id in_chunk =
      hdf5_own(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr), "map it");
  const Hdf5Id in_array = hdf5_own(H5Dget_space(array_.dataset.get()), "map it");
  for (std::size_t i = 0; i < count.size(); ++i)
    count[i] = std::min<hsize_t>(count[i], array_.shape[i] - origin[i]);
  const auto select = [&](const Hdf5Id& space, const StoredIndex& start) {
    hdf5_check(H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, to_hdf5(start).data(), nullptr, count.data(),
                                   nullptr),
               "map it");
  };
  select(in_chunk, StoredIndex(count.size()));
  select(in_array, origin);
  const Hdf5Id place = hdf5_own(H5Sselect_project_intersection(from, to, in_array.get()), "map it");
  const auto voxels = static_cast<std::size_t>(std::max<hssize_t>(H5Sget_select_npoints(place.get()), 0));
  if (voxels == 0) return;
  const auto taken_of = [&](const Hdf5Id& space) {
    return hdf5_own(H5Sselect_project_intersection(in_array.get(), space.get(), from), "map it");
  };
  std::vector<std::byte> decoded(chunks.bytes());
  if (!chunks.decode(origin, decoded))
    return read_through_library(taken_of(in_array).get(), type, place.get(), memory);

  const hid_t own_type = array_.memory_type.get();
  std::vector<std::byte> taken(voxels * std::max(H5Tget_size(own_type), H5Tget_size(type)));
  hdf5_check(H5Dgather(taken_of(in_chunk).get(), decoded.data(), own_type, taken.size(), taken.data(),
                       nullptr, nullptr),
             "read it");
  hdf5_check(H5Tconvert(own_type, type, voxels, taken.data(), nullptr, H5P_DEFAULT), "convert its voxels");
  Bytes converted = Bytes(taken).first(voxels * H5Tget_size(type));
  const auto give_all = [](const void** data, std::size_t* bytes, void* all) -> herr_t {
    *data = static_cast<Bytes*>(all)->data();
    *bytes = static_cast<Bytes*>(all)->size();
    return 0;
  };
  hdf5_check(H5Dscatter(give_all, &converted, type, place.get(), memory), "read it");
}

}  // namespace brickcache
