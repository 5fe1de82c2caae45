add_library(brickcache_policy STATIC
  policy/admission.cpp policy/block_room.cpp policy/block_sending.cpp policy/block_tier.cpp policy/deriver.cpp policy/extent_pool.cpp
  policy/lease_table.cpp policy/level.cpp policy/level_layout.cpp policy/loader.cpp policy/memory_plan.cpp
  policy/packed_tier.cpp policy/scheduler.cpp policy/slot_pool.cpp policy/tile_tier.cpp policy/zero_map.cpp)
target_link_libraries(brickcache_policy PUBLIC brickcache_proto Boost::headers tsl::robin_map)

add_library(brickcache_source STATIC
  source/axes.cpp source/block_codec.cpp source/brick_ranges.cpp source/codecs.cpp
  source/derived_chunks.cpp source/downsample.cpp source/file_identity.cpp
  source/hdf5_array.cpp source/hdf5_chunks.cpp source/hdf5_index.cpp source/hdf5_library.cpp
  source/hdf5_source.cpp source/level_store.cpp source/paste.cpp source/preview.cpp source/reader.cpp
  source/reader_protocol.cpp)
add_schema(brickcache_source source/reader.fbs)
target_link_libraries(brickcache_source
  PUBLIC brickcache_policy PRIVATE PkgConfig::hdf5 PkgConfig::deflate PkgConfig::lz4 PkgConfig::xxhash)

add_library(brickcache_backend STATIC backend/host_backend.cpp)
target_link_libraries(brickcache_backend PUBLIC brickcache_policy)
if(WITH_CUDA)
  embed_kernels(brickcache_backend backend/cut_kernel.cu backend/cuda_backend.cpp BRICKCACHE_CUT_FATBIN)
  if(nvcomp_FOUND)
    target_sources(brickcache_backend PRIVATE backend/gpu_unpacker.cpp)
    target_link_libraries(brickcache_backend PRIVATE nvcomp::nvcomp)
  else()
    target_sources(brickcache_backend PRIVATE backend/no_nvcomp.cpp)
  endif()
else()
  target_sources(brickcache_backend PRIVATE backend/no_cuda.cpp)
endif()
