add_library(brickcache_server STATIC
  affinity.cpp catalog.cpp channel.cpp connection.cpp detach.cpp downloader.cpp engine.cpp http_endpoint.cpp listener.cpp
  machine.cpp memory_reserve.cpp packer.cpp pyramid.cpp quarantine.cpp reader_pool.cpp stage_clock.cpp uploader.cpp used_files.cpp
  volume_status.cpp config_file.cpp options.cpp socket_file.cpp stats.cpp status_page.cpp write_watcher.cpp)
target_link_libraries(brickcache_server
  PUBLIC brickcache_backend brickcache_source spdlog::spdlog PkgConfig::systemd
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::prometheus)
# So that Asio allocates with `new`, which the memory reserve stands behind.
target_compile_definitions(brickcache_server PUBLIC BOOST_ASIO_DISABLE_STD_ALIGNED_ALLOC BOOST_ASIO_DISABLE_BOOST_ALIGN)
set(page ${CMAKE_CURRENT_SOURCE_DIR}/status)
set_source_files_properties(status_page.cpp PROPERTIES
  OBJECT_DEPENDS "${page}/status.html;${page}/status.js" COMPILE_DEFINITIONS BRICKCACHE_STATUS_FOLDER="${page}")

add_executable(brickcached main.cpp)
target_link_libraries(brickcached PRIVATE brickcache_server)
compile_quickly_if_sanitized(brickcache_server brickcached)
