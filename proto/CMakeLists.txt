add_library(brickcache_proto STATIC
  byte_size.cpp caller.cpp error.cpp framing.cpp request.cpp sweep.cpp tiling.cpp volume.cpp wire.cpp)
add_schema(brickcache_proto wire.fbs)
target_include_directories(brickcache_proto PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_features(brickcache_proto PUBLIC cxx_std_20)
target_link_libraries(brickcache_proto PUBLIC fmt::fmt flatbuffers::flatbuffers)
