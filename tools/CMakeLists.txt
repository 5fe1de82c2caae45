add_library(brickcache_tools STATIC
  bench.cpp child_process.cpp generate.cpp host_baseline.cpp info.cpp interrupt.cpp npy_file.cpp
  output_file.cpp preload.cpp private_daemon.cpp progress.cpp read.cpp region.cpp stats.cpp sweep.cpp
  synthetic.cpp $<IF:$<BOOL:${WITH_CUDA}>,cuda_baseline.cpp,no_cuda.cpp>)
target_link_libraries(brickcache_tools
  PUBLIC brickcache_client PRIVATE nlohmann_json::nlohmann_json PkgConfig::hdf5 PkgConfig::deflate)

add_executable(brickcache main.cpp)
target_link_libraries(brickcache PRIVATE brickcache_tools CLI11::CLI11)
