add_library(brickcache_proto STATIC
  byte_size.cpp caller.cpp descriptor.cpp error.cpp framing.cpp request.cpp sweep.cpp unix_socket.cpp volume.cpp
  voxel_copy.cpp wire.cpp)
add_schema(brickcache_proto wire.fbs)
target_include_directories(brickcache_proto PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_features(brickcache_proto PUBLIC cxx_std_20)
target_link_libraries(brickcache_proto PUBLIC fmt::fmt flatbuffers::flatbuffers Threads::Threads)

if(WITH_CUDA)
  target_sources(brickcache_proto PRIVATE cuda_driver.cpp)
  target_include_directories(brickcache_proto SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(brickcache_proto PUBLIC ${CMAKE_DL_LIBS})
endif()
