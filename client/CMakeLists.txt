add_library(brickcache_client STATIC
  batch.cpp client.cpp link/close_on_fork.cpp link/daemon_link.cpp device_array.cpp pool/dropped_arrays.cpp pool/host_pool_view.cpp
  interrupt_check.cpp lease.cpp link/naming.cpp paging/page_table.cpp patch_plan.cpp pool/pieces.cpp read.cpp link/release_queue.cpp
  view.cpp link/window.cpp paging/working_set.cpp
  $<IF:$<BOOL:${WITH_CUDA}>,pool/cuda_pool_view.cpp,pool/no_cuda.cpp>)
target_link_libraries(brickcache_client PUBLIC brickcache_util)
if(WITH_CUDA)
  embed_kernels(brickcache_client pool/gather_kernel.cu pool/cuda_gatherer.cpp BRICKCACHE_GATHER_FATBIN)
endif()
add_library(brickcache::client ALIAS brickcache_client)

# So that a program includes the same paths from this tree as from an installed one.
set(headers ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${headers}/brickcache)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/client ${headers}/brickcache/client SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/proto ${headers}/brickcache/proto SYMBOLIC)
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

if(BRICKCACHE_PYTHON)
  add_subdirectory(python)
endif()
