cmake_minimum_required(VERSION 3.25)
project(brickcache VERSION 0.1.0 LANGUAGES C CXX)

option(BRICKCACHE_CUDA "Build the cuda back end if there is a CUDA toolkit" ON)
option(BRICKCACHE_WERROR "Treat compiler warnings as errors" OFF)
option(BRICKCACHE_TESTS "Build the tests" ON)
# Most of the time that the compiler and clang-tidy take goes into libraries' headers.
option(CMAKE_UNITY_BUILD "Compile each library's files together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(cache)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(tools)

if(BRICKCACHE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
