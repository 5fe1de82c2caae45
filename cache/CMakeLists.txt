add_library(brickcache_policy STATIC
  policy/admission.cpp policy/block_room.cpp policy/block_sending.cpp policy/block_tier.cpp policy/deriver.cpp
  policy/extent_pool.cpp policy/inspection.cpp policy/lease_table.cpp policy/level.cpp policy/level_layout.cpp
  policy/loader.cpp policy/memory_plan.cpp policy/packed_tier.cpp policy/reader_shares.cpp
  policy/reservation.cpp policy/scheduler.cpp policy/slot_pool.cpp policy/tile_tier.cpp policy/zero_map.cpp)
target_link_libraries(brickcache_policy PUBLIC brickcache_util Boost::headers tsl::robin_map)

add_library(brickcache_source STATIC
  source/axes.cpp source/bdv.cpp source/block_codec.cpp source/brick_ranges.cpp source/byte_streams.cpp
  source/cache_folder.cpp source/chunked.cpp source/codecs.cpp source/compressors.cpp source/delta.cpp
  source/derived_chunks.cpp source/downsample.cpp source/files.cpp source/formats.cpp source/hdf5.cpp
  source/hdf5_array.cpp source/hdf5_axes.cpp source/hdf5_chunks.cpp source/hdf5_file.cpp source/hdf5_filters.cpp
  source/hdf5_index.cpp source/hdf5_library.cpp source/hdf5_mapping.cpp source/hdf5_plugins.cpp
  source/hdf5_selection.cpp source/hdf5_virtual.cpp source/hdf5_voxels.cpp source/header_text.cpp
  source/http_answer.cpp source/http_fetcher.cpp source/imaris.cpp source/level_store.cpp source/mapped_writes.cpp
  source/memory_files.cpp source/minc.cpp source/mrc.cpp source/netcdf.cpp source/nifti.cpp source/nrrd.cpp
  source/ome_tiff.cpp source/ome_zarr.cpp source/paste.cpp source/placement.cpp source/preview.cpp
  source/raw_array.cpp source/reader.cpp source/reader_protocol.cpp source/s3_endpoint.cpp source/slice_folder.cpp
  source/source.cpp source/tiff.cpp source/tiff_file.cpp source/tiff_imagej.cpp source/tiff_noted.cpp
  source/tiff_stack.cpp source/tiff_tags.cpp source/tiff_vendors.cpp source/value_marks.cpp source/zarr.cpp
  source/zarr_array.cpp source/zarr_folder.cpp source/zarr_format.cpp source/zarr_http.cpp)
add_schema(brickcache_source source/reader.fbs)
target_link_libraries(brickcache_source
  PUBLIC brickcache_policy
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::deflate PkgConfig::formats PkgConfig::hdf5 PkgConfig::lz4
          PkgConfig::xxhash ${SZIP_LIBRARY} ${CMAKE_DL_LIBS})

add_library(brickcache_backend STATIC backend/host_backend.cpp)
target_link_libraries(brickcache_backend PUBLIC brickcache_policy)
if(WITH_CUDA)
  embed_kernels(brickcache_backend backend/cut_kernel.cu backend/cuda_backend.cpp BRICKCACHE_CUT_FATBIN)
  if(nvcomp_FOUND)
    target_sources(brickcache_backend PRIVATE backend/gpu_unpacker.cpp)
    target_include_directories(brickcache_backend SYSTEM PRIVATE
      $<TARGET_PROPERTY:nvcomp::nvcomp,INTERFACE_INCLUDE_DIRECTORIES>)
  else()
    target_sources(brickcache_backend PRIVATE backend/no_nvcomp.cpp)
  endif()
else()
  target_sources(brickcache_backend PRIVATE backend/no_cuda.cpp)
endif()
