find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_library(test_support STATIC
  support/bystander.cpp support/daemon_test.cpp support/dense_volume.cpp support/expectations.cpp
  support/test_volume.cpp)
target_link_libraries(test_support
  PUBLIC brickcache_tools GTest::gmock GTest::gtest_main PkgConfig::hdf5 nlohmann_json::nlohmann_json)
target_compile_definitions(test_support PRIVATE $<$<BOOL:${WITH_CUDA}>:BRICKCACHE_WITH_CUDA>)
# Only the voxel generators need to be fast; the rest compiles much faster so.
add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)
if(BRICKCACHE_SANITIZE)
  add_compile_options(-O0)
endif()

function(add_tests name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(${name} brickcached brickcache)
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 300 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endfunction()

add_tests(unit_tests
  cache/backend/backend_test.cpp
  cache/codec/blosc_range_test.cpp
  cache/model/memory_plan_test.cpp cache/model/zero_map_test.cpp
  cache/policy/extent_pool_test.cpp cache/policy/fairness_test.cpp cache/policy/packed_tiles_test.cpp
  cache/policy/rereading_test.cpp cache/policy/scheduler_model_test.cpp cache/policy/scheduler_test.cpp
  cache/policy/simulated_decoding.cpp cache/policy/simulation.cpp cache/policy/slot_pool_test.cpp
  cache/reader/paste_test.cpp cache/reader/reader_test.cpp
  cache/source/hdf5_array_test.cpp cache/source/hdf5_property_test.cpp cache/source/hdf5_storage_test.cpp
  cache/store/s3_endpoint_test.cpp
  cache/warp/streams_test.cpp
  client/dropped_arrays_test.cpp client/sink_test.cpp
  proto/byte_size_test.cpp proto/framing_test.cpp proto/octree_test.cpp proto/sweep_test.cpp
  tools/progress_test.cpp
  util/thread_team_test.cpp)
target_link_libraries(unit_tests
  PRIVATE brickcache_backend brickcache_policy brickcache_reader PkgConfig::deflate PkgConfig::formats PkgConfig::lz4
          rapidcheck)

add_tests(daemon_tests
  client/c_interface_test.cpp client/client_test.cpp client/read_test.cpp
  server/files_test.cpp server/http_test.cpp server/lifecycle_test.cpp server/packing_test.cpp server/parts_test.cpp
  server/protocol_test.cpp server/stage_clock_test.cpp
  tools/bench_test.cpp tools/command_test.cpp)
target_link_libraries(daemon_tests PRIVATE brickcache::c brickcache_server PkgConfig::deflate PkgConfig::formats)

add_tests(render_tests
  client/brick_feed_test.cpp client/view_test.cpp
  server/levels_test.cpp
  tools/look_test.cpp tools/picture_test.cpp tools/reference_marcher.cpp tools/render_command_test.cpp)
target_link_libraries(render_tests PRIVATE brickcache::c brickcache_drawing)

if(WITH_GRAPHICS_TOOLS)
  add_library(reference_marcher OBJECT tools/reference_marcher.cpp)
  target_link_libraries(reference_marcher PRIVATE test_support)
  add_tests(graphics_tests graphics/graphics_test.cpp)
  add_executable(orbiting_client graphics/orbiting_client.cpp)
  foreach(program graphics_tests orbiting_client)
    target_link_libraries(${program} PRIVATE brickcache_shader_canvases reference_marcher test_support)
  endforeach()
  add_dependencies(graphics_tests orbiting_client)
  include(../examples/graphics.cmake)
  add_graphics_examples(${PROJECT_BINARY_DIR}/public)
endif()

add_tests(fault_tests
  faults/cache_folder_test.cpp faults/clients_test.cpp faults/gpu_faults_test.cpp faults/limits_test.cpp
  faults/nth_call_test.cpp faults/readers_test.cpp faults/soak_test.cpp faults/watching_test.cpp)

# These get into a daemon from outside, below its sanitizer.
function(add_stand_in name source)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  set_target_properties(${name} PROPERTIES LINK_OPTIONS "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-ins)
  add_dependencies(fault_tests ${name})
endfunction()
add_stand_in(faults faults/libfaults.cpp)
if(WITH_CUDA)
  add_stand_in(failing_driver faults/failing_driver.cpp)
  target_include_directories(failing_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(failing_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
endif()

set(BRICKCACHE_TEST_PYTHON ${PROJECT_BINARY_DIR}/venv/bin/python3 CACHE FILEPATH "It has pyproject.toml's test group")
target_compile_definitions(test_support PRIVATE BRICKCACHE_TEST_PYTHON="${BRICKCACHE_TEST_PYTHON}")
file(GLOB scripts RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */test_*.py)
if(NOT BRICKCACHE_PYTHON)
  list(FILTER scripts EXCLUDE REGEX "^(installing|python)/")
endif()
foreach(script ${scripts})
  string(REGEX REPLACE "(.*)/test_(.*)\\.py" "\\1.\\2" name ${script})
  set(python ${BRICKCACHE_TEST_PYTHON})
  if(name MATCHES "^python.(prediction|sampler)$")
    set(python sh -c [[exec "${BRICKCACHE_TEST_TORCH_PYTHON:-$0}" "$@"]] ${python})
  endif()
  add_test(NAME ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND ${python} -B -m pytest -q -rs -p no:cacheprovider ${script})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT 300
    COST 60  # They start first, so that none is left to run alone at the end.
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;HYPOTHESIS_STORAGE_DIRECTORY=${CMAKE_CURRENT_BINARY_DIR}/hypothesis"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()
if(BRICKCACHE_PYTHON)
  set_tests_properties(python.prediction python.sampler PROPERTIES SKIP_RETURN_CODE 5)  # All of it was skipped.
  # Installing with pip compiles everything again.
  set_tests_properties(installing.installed PROPERTIES TIMEOUT 1200)
endif()

if(WITH_CUDA)
  add_tests(gpu_tests client/gpu_test.cu)
  target_link_libraries(gpu_tests PRIVATE brickcache::c)
  foreach(source ../examples/project_volume.cu ../examples/sum_bricks.cu client/checking_client.cu)
    cmake_path(GET source STEM program)
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE brickcache::client)
    add_dependencies(gpu_tests ${program})
  endforeach()
endif()

add_executable(compare_daemons support/compare_daemons.cpp)
target_link_libraries(compare_daemons PRIVATE brickcache_tools)

add_executable(sum_region ../examples/sum_region.c)
target_link_libraries(sum_region PRIVATE brickcache::c)

add_executable(fuzz fuzz/decoders.cpp fuzz/files.cpp fuzz/main.cpp fuzz/messages.cpp fuzz/texts.cpp)
target_link_libraries(fuzz PRIVATE brickcache_drawing brickcache_server PkgConfig::xxhash)
add_dependencies(fuzz brickcache_dicom)
if(BRICKCACHE_SANITIZE MATCHES fuzzer)
  target_compile_definitions(fuzz PRIVATE BRICKCACHE_LIBFUZZER)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
