cmake_minimum_required(VERSION 3.25)
project(brickcache VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "One GPU cache of huge volumes for all processes")

option(BRICKCACHE_CUDA "Build the cuda back end if there is a CUDA toolkit" ON)
option(BRICKCACHE_GRAPHICS "Build the OpenGL and Vulkan libraries, where their headers are" ON)
option(BRICKCACHE_WERROR "Treat compiler warnings as errors" OFF)
option(BRICKCACHE_PYTHON "Build the Python package, which needs nanobind" OFF)
option(BRICKCACHE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
set(BRICKCACHE_HDF5_PREFIX "" CACHE PATH "Where an HDF5 is, to take in place of the distribution's")
set(BRICKCACHE_SANITIZE "" CACHE STRING "What to give to -fsanitize, such as address,undefined")
# These go into the cache, which a project that embeds this one would share.
if(PROJECT_IS_TOP_LEVEL)
  # Most of the time that the compiler and clang-tidy take goes into libraries' headers.
  option(CMAKE_UNITY_BUILD "Compile each library's files together" ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 24)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/graphics.cmake)
include(cmake/targets.cmake)

# What C++ programs may include.
set(client_headers client/brick_feed.h client/brickcache.h client/device_view.h client/interrupt_check.h
  client/opengl_view.h client/resample.h client/view.h client/vulkan_view.h)
set(shading_headers client/shading/layout.h client/shading/lookup.h client/shading/view.glsl)
set(proto_headers proto/error.h proto/geometry.h proto/request.h proto/value_range.h proto/volume.h)

add_subdirectory(proto)
add_subdirectory(util)
add_subdirectory(cache)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(tools)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()

if(BRICKCACHE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
