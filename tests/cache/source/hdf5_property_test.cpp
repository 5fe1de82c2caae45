// However libhdf5 is told to store an array, the source reads what H5Dread reads. RapidCheck shrinks a
// failure, and prints how to repeat it.
#include <rapidcheck.h>

#include <cstdlib>

#include "cache/source/hdf5/chunks.h"
#include "tests/cache/source/hdf5_fixture.h"

namespace brickcache::test {
namespace {

std::int64_t up_to(std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::int64_t>(1, most + 1));
}

/// A failure shrinks towards false.
bool one_in(std::int64_t count) {
  return up_to(count) == count;
}

void add_filters(hid_t creation) {
  if (one_in(6)) checked(H5Pset_fletcher32(creation));
  if (one_in(2)) checked(H5Pset_shuffle(creation));
  if (one_in(2)) checked(H5Pset_deflate(creation, static_cast<unsigned>(up_to(10) - 1)));
  if (one_in(8)) checked(H5Pset_shuffle(creation));
  if (one_in(3)) checked(H5Pset_fletcher32(creation));
  if (one_in(4)) checked(H5Pset_chunk_opts(creation, H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS));
}

using Hdf5Property = Hdf5Test;

TEST_F(Hdf5Property, TheFastDecodersReadWhatLibhdf5Reads) {
  ::setenv("RC_PARAMS", "seed=1 max_success=400", 0);
  const auto property = [&] {
    const VoxelCoord shape = VoxelCoord::per_axis([](int) { return up_to(18); });
    const TestVolume volume{shape,
                            static_cast<VoxelType>(up_to(10) - 1),
                            static_cast<std::uint64_t>(up_to(1000)),
                            {{}, {up_to(18), 18, 18}}};
    const auto stored_type = owned(H5Tcopy(native_type(volume.type)));
    if (one_in(2)) checked(H5Tset_order(stored_type.get(), H5T_ORDER_BE));
    TestArray::Options options{stored_type.get()};
    const std::int64_t layout = up_to(8);
    const bool chunked = layout > 2;
    if (layout == 2)
      options.configure = [](hid_t creation) { checked(H5Pset_layout(creation, H5D_COMPACT)); };
    if (chunked) {
      options.chunk =
          dims_of(layout == 3 ? shape : VoxelCoord::per_axis([&](int i) { return up_to(shape[i]); }));
      // Unlimited axes bring the other kinds of chunk index.
      options.max_shape = dims_of(shape);
      for (hsize_t& most : options.max_shape) most = one_in(4) ? H5S_UNLIMITED : most;
      options.configure = add_filters;
    }
    const VoxelBox written =
        one_in(3) ? VoxelBox{{}, VoxelCoord::per_axis([&](int i) { return up_to(shape[i]); })} : volume.box();
    const bool latest = one_in(2);
    TestArray(create_file(path_, latest, one_in(3) ? 512 : 0).get(), dims_of(shape), options)
        .write_box(volume, written);

    Voxels expected(volume.voxels(volume.box()).size());
    {
      Files files;
      const Hdf5Array array(Hdf5File(path_, files), "volume");
      checked(H5Dread(array.dataset.get(), native_type(volume.type), H5S_ALL, H5S_ALL, H5P_DEFAULT,
                      expected.data()));
      if (chunked) {
        Hdf5Chunks chunks(array, files);
        Voxels chunk(chunks.bytes());
        // Or this would compare libhdf5 with itself.
        RC_ASSERT(chunks.decode({0, 0, 0}, chunk));
        Voxels shuffled(chunk.size());
        Voxels plain = chunk;
        if (chunks.decode_shuffled({0, 0, 0}, shuffled)) unshuffle(shuffled, plain, width_of(volume.type));
        RC_ASSERT(bool(same_bytes(plain, chunk)));
      }
    }
    RC_ASSERT(bool(reads_as({path_}, expected)));
    RC_ASSERT(written != volume.box() || expected == volume.voxels(written));
  };
  EXPECT_TRUE(rc::check(property));
}

}  // namespace
}  // namespace brickcache::test
