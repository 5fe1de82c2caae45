add_library(brickcache_tools STATIC
  cli/evict.cpp cli/generate.cpp cli/info.cpp cli/preload.cpp cli/read.cpp cli/selection.cpp cli/stats.cpp
  cli/stop.cpp
  common/array_file.cpp common/deriving.cpp common/interrupt.cpp common/open_level.cpp common/output_file.cpp
  common/progress.cpp common/region.cpp common/tiff_header.cpp
  harness/child_process.cpp harness/private_daemon.cpp harness/synthetic.cpp
  soak/soak.cpp soak/soak_client.cpp soak/soak_files.cpp)
target_link_libraries(brickcache_tools
  PUBLIC brickcache_client nlohmann_json::nlohmann_json PRIVATE Boost::headers PkgConfig::hdf5 PkgConfig::deflate PkgConfig::lz4)
# So that the square root in a generated volume's noise is vectorised.
target_compile_options(brickcache_tools PRIVATE -fno-math-errno)

add_library(brickcache_drawing STATIC
  render/cpu_canvas.cpp render/framing.cpp render/look.cpp render/png_file.cpp render/render.cpp)
target_link_libraries(brickcache_drawing PUBLIC brickcache_tools PkgConfig::png)

add_executable(brickcache
  bench/bench.cpp bench/cold_bench.cpp bench/cold_subject.cpp bench/disk_bench.cpp bench/everyday_bench.cpp bench/host_baseline.cpp bench/peers.cpp bench/python_bench.cpp
  bench/scripts.cpp bench/sweep_bench.cpp bench/upload_bench.cpp
  cli/main.cpp)
target_link_libraries(brickcache PRIVATE brickcache_drawing CLI11::CLI11 PkgConfig::deflate PkgConfig::lz4)
compile_quickly_if_sanitized(brickcache)
set(scripts ${CMAKE_CURRENT_SOURCE_DIR}/bench)
file(GLOB carried ${scripts}/*.py)
set_source_files_properties(bench/scripts.cpp PROPERTIES
  OBJECT_DEPENDS "${carried}" COMPILE_DEFINITIONS BRICKCACHE_BENCH_FOLDER="${scripts}")

if(WITH_GRAPHICS_TOOLS)
  add_subdirectory(graphics)
endif()

if(WITH_CUDA)
  target_sources(brickcache PRIVATE bench/cuda_baseline.cpp bench/flight_bench.cpp bench/latency_bench.cpp)
  embed_kernels(brickcache bench/plain_kernels.cu bench/render_bench.cpp BRICKCACHE_PLAIN_FATBIN)
  embed_kernels(brickcache_drawing render/march_kernels.cu render/cuda_canvas.cpp BRICKCACHE_MARCH_FATBIN)
else()
  target_sources(brickcache PRIVATE bench/no_cuda.cpp)
  target_sources(brickcache_drawing PRIVATE render/no_cuda.cpp)
endif()
