add_library(brickcache_model STATIC
  model/level.cpp model/level_layout.cpp model/memory_plan.cpp model/stored_type.cpp model/zero_map.cpp)
target_link_libraries(brickcache_model PUBLIC brickcache_util Boost::headers tsl::robin_map)

add_library(brickcache_policy STATIC
  policy/accounts.cpp policy/admission.cpp policy/batches.cpp policy/courier.cpp policy/deriver.cpp policy/device_reads.cpp
  policy/lease_table.cpp policy/loader.cpp policy/loans.cpp policy/look_ups.cpp policy/reservation.cpp policy/scheduler.cpp
  policy/shipper.cpp policy/tiers/device_tier.cpp policy/tiers/ready_room.cpp
  policy/tiers/block_placer.cpp policy/tiers/block_tier.cpp policy/tiers/extent_pool.cpp policy/tiers/host_tier.cpp
  policy/tiers/packed_tier.cpp policy/tiers/reader_shares.cpp policy/tiers/slot_pool.cpp policy/tiers/tile_tier.cpp)
target_link_libraries(brickcache_policy PUBLIC brickcache_model)

add_library(brickcache_formats STATIC
  codec/blosc_range.cpp codec/buffer.cpp codec/chain.cpp codec/checksum.cpp codec/decompress.cpp codec/delta.cpp
  codec/picture.cpp codec/run_length.cpp codec/segmentation.cpp codec/shuffle.cpp codec/streams.cpp
  codec/tile_packer.cpp
  source/axes.cpp source/bdv_xml.cpp source/chunked.cpp source/containers.cpp source/formats.cpp
  source/header_text.cpp source/placement.cpp source/refusals.cpp source/source.cpp source/value_marks.cpp
  source/dicom/bytes.cpp source/dicom/file.cpp source/dicom/library.cpp source/dicom/open.cpp source/dicom/pixels.cpp
  source/dicom/search.cpp source/dicom/series.cpp source/dicom/slices.cpp
  source/hdf5/array.cpp source/hdf5/axes.cpp source/hdf5/bdv.cpp source/hdf5/chunks.cpp source/hdf5/file.cpp
  source/hdf5/filters.cpp source/hdf5/imaris.cpp source/hdf5/index.cpp source/hdf5/library.cpp source/hdf5/mapping.cpp
  source/hdf5/minc.cpp source/hdf5/netcdf.cpp source/hdf5/open.cpp source/hdf5/plugins.cpp source/hdf5/selection.cpp
  source/hdf5/virtual.cpp source/hdf5/voxels.cpp
  source/n5/dataset.cpp source/n5/open.cpp source/n5/pyramid.cpp
  source/objects/array.cpp source/objects/metadata.cpp
  source/precomputed/names.cpp source/precomputed/open.cpp source/precomputed/scale.cpp source/precomputed/shards.cpp
  source/raw/metaimage.cpp source/raw/mgh.cpp source/raw/mrc.cpp source/raw/nifti.cpp source/raw/npy.cpp
  source/raw/nrrd.cpp source/raw/raw_array.cpp
  source/slices/folder.cpp source/slices/png.cpp
  source/tiff/file.cpp source/tiff/imagej.cpp source/tiff/noted.cpp source/tiff/ome.cpp source/tiff/open.cpp
  source/tiff/pages.cpp source/tiff/stack.cpp source/tiff/tags.cpp source/tiff/vendors.cpp
  source/vtk/data_array.cpp source/vtk/open.cpp source/vtk/outline.cpp
  source/zarr/array.cpp source/zarr/keys.cpp source/zarr/metadata.cpp source/zarr/ome.cpp source/zarr/open.cpp
  source/zarr/sections.cpp
  store/byte_streams.cpp store/cache_folder.cpp store/files.cpp store/folder_store.cpp store/http_answer.cpp
  store/http_fetcher.cpp store/http_store.cpp store/level_store.cpp store/listing.cpp store/mapped_writes.cpp
  store/memory_files.cpp store/packed_stream.cpp store/s3_endpoint.cpp store/stamp.cpp store/unpacker.cpp
  store/zip_store.cpp)
target_link_libraries(brickcache_formats
  PUBLIC brickcache_model
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::deflate PkgConfig::formats PkgConfig::hdf5 PkgConfig::lz4
          PkgConfig::png PkgConfig::xxhash BZip2::BZip2 ${SZIP_LIBRARY} ${CMAKE_DL_LIBS})

add_library(brickcache_dicom MODULE source/dicom/gdcm_module.cpp)
target_include_directories(brickcache_dicom PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(brickcache_dicom SYSTEM PRIVATE ${GDCM_INCLUDE_DIRS})
target_link_libraries(brickcache_dicom PRIVATE gdcmMSFF)
set_target_properties(brickcache_dicom PROPERTIES
  PREFIX "" OUTPUT_NAME dicom LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/brickcache)

add_library(brickcache_reader STATIC
  reader/brick_ranges.cpp reader/derived_chunks.cpp reader/downsample.cpp reader/paste.cpp reader/preview.cpp
  reader/open_sources.cpp reader/pack.cpp reader/process.cpp reader/protocol.cpp reader/reader.cpp reader/unpack.cpp)
add_schema(brickcache_reader reader/reader.fbs)
target_link_libraries(brickcache_reader PUBLIC brickcache_formats)

add_library(brickcache_backend STATIC backend/host_backend.cpp backend/orders.cpp warp/on_host.cpp)
target_link_libraries(brickcache_backend PUBLIC brickcache_model)
if(WITH_CUDA)
  embed_kernels(brickcache_backend backend/cuda/cut_kernel.cu backend/cuda/cuda_backend.cpp BRICKCACHE_CUT_FATBIN)
  embed_kernels(brickcache_backend backend/cuda/tile_kernels.cu backend/cuda/gpu_decoder.cpp BRICKCACHE_TILE_FATBIN)
else()
  target_sources(brickcache_backend PRIVATE backend/cuda/no_cuda.cpp)
endif()
