# A project of its own, against an installed brickcache. Copy this folder anywhere, then:
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(brickcache_examples C CXX)

find_package(brickcache 0.1 REQUIRED)

add_executable(sum_region sum_region.c)
target_link_libraries(sum_region PRIVATE brickcache::c)

include(graphics.cmake)
get_target_property(headers brickcache::client INTERFACE_INCLUDE_DIRECTORIES)
add_graphics_examples(${headers})

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  enable_language(CUDA)
  foreach(example project_volume sum_bricks)
    add_executable(${example} ${example}.cu)
    target_link_libraries(${example} PRIVATE brickcache::client)
    target_compile_options(${example} PRIVATE -std=c++20)
  endforeach()
endif()
