add_library(brickcache_server STATIC
  catalog.cpp channel.cpp connection.cpp engine.cpp http_endpoint.cpp listener.cpp machine.cpp options.cpp
  packer.cpp pyramid.cpp reader_pool.cpp socket_file.cpp stats.cpp uploader.cpp used_files.cpp)
target_link_libraries(brickcache_server
  PUBLIC brickcache_backend brickcache_source spdlog::spdlog
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::prometheus)

add_executable(brickcached main.cpp)
target_link_libraries(brickcached PRIVATE brickcache_server)
