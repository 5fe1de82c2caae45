add_library(brickcache_client STATIC
  batch.cpp brick_feed.cpp client.cpp device_array.cpp interrupt_check.cpp lease.cpp read.cpp resample.cpp view.cpp
  atlas/atlas_shape.cpp
  launch/daemon_program.cpp launch/launcher.cpp
  link/close_on_fork.cpp link/daemon_link.cpp link/naming.cpp link/release_queue.cpp
  paging/page_table.cpp paging/pager.cpp paging/working_set.cpp
  pool/dropped_arrays.cpp pool/host_pool_view.cpp pool/pieces.cpp
  reading/borrower.cpp reading/cutter.cpp reading/host_arena.cpp reading/passes.cpp reading/promoter.cpp
  reading/resident.cpp reading/sender.cpp reading/sink.cpp
  resampling/plan.cpp)
target_link_libraries(brickcache_client PUBLIC brickcache_util PRIVATE tsl::robin_map)
# Or a nearest voxel could be another than on the GPU.
target_compile_options(brickcache_client PRIVATE -ffp-contract=off)
if(WITH_CUDA)
  target_sources(brickcache_client PRIVATE pool/cuda_pool_view.cpp pool/cuda_ring.cpp)
  embed_kernels(brickcache_client atlas/fill_kernel.cu atlas/cuda_atlas.cpp BRICKCACHE_FILL_FATBIN)
  embed_kernels(brickcache_client pool/gather_kernel.cu pool/cuda_gatherer.cpp BRICKCACHE_GATHER_FATBIN)
  embed_kernels(brickcache_client resampling/kernels.cu resampling/cuda_resampler.cpp BRICKCACHE_RESAMPLE_FATBIN)
else()
  target_sources(brickcache_client PRIVATE pool/no_cuda.cpp)
endif()
add_library(brickcache::client ALIAS brickcache_client)

# So that a program finds the same headers in this tree as in an installed one.
set(headers ${PROJECT_BINARY_DIR}/public)
file(MAKE_DIRECTORY ${headers}/brickcache/client/shading ${headers}/brickcache/proto)
foreach(header ${client_headers} ${shading_headers} ${proto_headers})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${headers}/brickcache/${header} SYMBOLIC)
endforeach()
target_include_directories(brickcache_client INTERFACE ${headers})

add_library(brickcache_c SHARED c/views.cpp c/volumes.cpp)
target_link_libraries(brickcache_c PRIVATE brickcache_client)
target_link_options(brickcache_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/c/exports.map)
target_include_directories(brickcache_c INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/c;${headers}>")
set_target_properties(brickcache_c PROPERTIES OUTPUT_NAME brickcache EXPORT_NAME c SOVERSION 1 VERSION 1.1)
add_library(brickcache::c ALIAS brickcache_c)

# What is installed as brickcache::client. It is shared, so that its users need none of its libraries' headers.
add_library(brickcache_cxx SHARED $<TARGET_OBJECTS:brickcache_client>
  $<TARGET_OBJECTS:brickcache_proto> $<TARGET_OBJECTS:brickcache_util>)
target_link_libraries(brickcache_cxx PRIVATE brickcache_util)
target_compile_features(brickcache_cxx INTERFACE cxx_std_20)
set_target_properties(brickcache_cxx PROPERTIES OUTPUT_NAME brickcache++ EXPORT_NAME client LINKER_LANGUAGE CXX
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} VERSION ${PROJECT_VERSION})

add_subdirectory(graphics)

if(BRICKCACHE_PYTHON)
  add_subdirectory(python)
endif()
