find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_library(test_support STATIC support/daemon_test.cpp support/dense_volume.cpp support/expectations.cpp
  support/test_volume.cpp)
target_link_libraries(test_support
  PUBLIC brickcache_tools GTest::gmock GTest::gtest_main PkgConfig::hdf5 nlohmann_json::nlohmann_json)
target_compile_definitions(test_support PRIVATE $<$<BOOL:${WITH_CUDA}>:BRICKCACHE_WITH_CUDA>)
# Only the voxel generators need to be fast; the rest compiles much faster so.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

function(add_tests name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(${name} brickcached brickcache)
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

add_tests(unit_tests
  cache/backend_test.cpp cache/extent_pool_test.cpp cache/hdf5_array_test.cpp cache/hdf5_storage_test.cpp
  cache/hdf5_property_test.cpp cache/memory_plan_test.cpp cache/packed_blocks_test.cpp cache/paste_test.cpp
  cache/rereading_test.cpp cache/scheduler_model_test.cpp cache/scheduler_test.cpp cache/simulation.cpp
  cache/slot_pool_test.cpp cache/zero_map_test.cpp proto/byte_size_test.cpp proto/framing_test.cpp
  proto/octree_test.cpp proto/sweep_test.cpp tools/progress_test.cpp)
target_link_libraries(unit_tests PRIVATE brickcache_backend brickcache_source PkgConfig::deflate PkgConfig::lz4 rapidcheck)

add_tests(daemon_tests
  client/client_test.cpp server/files_test.cpp server/http_test.cpp server/lifecycle_test.cpp
  server/packing_test.cpp server/parts_test.cpp server/protocol_test.cpp tools/bench_test.cpp tools/command_test.cpp)
target_link_libraries(daemon_tests PRIVATE brickcache_server PkgConfig::deflate)

add_tests(render_tests
  client/view_test.cpp server/levels_test.cpp tools/look_test.cpp tools/picture_test.cpp
  tools/reference_marcher.cpp
  tools/render_command_test.cpp)
target_link_libraries(render_tests PRIVATE brickcache_drawing)

# Each format is tested against the files that its own Python library writes.
foreach(format changes hdf5 pictures raw remote tiff zarr)
  add_test(NAME Formats.${format} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/formats
    COMMAND ${PROJECT_BINARY_DIR}/venv/bin/python3 -B -m pytest -q -rs -p no:cacheprovider test_${format}.py)
  set_tests_properties(Formats.${format} PROPERTIES
    TIMEOUT 300 ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()

if(WITH_CUDA)
  add_tests(gpu_tests client/gpu_test.cu)
  foreach(source ../examples/project_volume.cu ../examples/sum_bricks.cu client/checking_client.cu)
    cmake_path(GET source STEM program)
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE brickcache::client)
    add_dependencies(gpu_tests ${program})
  endforeach()
endif()
