# Sets WITH_CUDA. Programs take only headers from the toolkit: they load the driver at run time.
set(WITH_CUDA OFF)
if(BRICKCACHE_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
  # Machine code for A100 and H100 and their kin, and PTX that the driver compiles for any other.
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90-real CACHE STRING "")
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  # Debian 12's CMake is one patch release too old to know this flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
  set(WITH_CUDA ON)
  message(STATUS "CUDA ${CUDAToolkit_VERSION}: building the cuda and host back ends")
else()
  message(STATUS "No CUDA toolkit of version 12 or later: building the host back end only")
endif()

# Compiles a .cu file to a fat binary, and adds `embedder` to the target, with its path in `macro`.
function(embed_kernels target source embedder macro)
  cmake_path(GET source STEM name)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^([0-9]+)$" "\\1-real;\\1-virtual" OUTPUT_VARIABLE targets)
  list(TRANSFORM targets REPLACE "^([0-9]+)-real$" "-gencode=arch=compute_\\1,code=sm_\\1")
  list(TRANSFORM targets REPLACE "^([0-9]+)-virtual$" "-gencode=arch=compute_\\1,code=compute_\\1")
  list(TRANSFORM targets REPLACE "^(native|all|all-major)$" "-arch=\\1")
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_CUDA_COMPILER} --fatbin -std=c++20 --expt-relaxed-constexpr ${targets} -I${PROJECT_SOURCE_DIR}
            -MD -MF ${output}.d -o ${output} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source}
    DEPFILE ${output}.d
    VERBATIM)
  target_sources(${target} PRIVATE ${embedder} ${output})
  set_source_files_properties(${embedder} PROPERTIES OBJECT_DEPENDS ${output} COMPILE_DEFINITIONS ${macro}="${output}")
endfunction()
