add_library(brickcache_server STATIC
  connection.cpp engine.cpp listener.cpp
  catalog/catalog.cpp catalog/level_source.cpp catalog/pyramid.cpp catalog/used_files.cpp catalog/write_watcher.cpp
  monitor/http_endpoint.cpp monitor/stage_clock.cpp monitor/stats.cpp monitor/status_page.cpp
  monitor/volume_status.cpp
  process/affinity.cpp process/channel.cpp process/detach.cpp process/machine.cpp process/memory_reserve.cpp
  process/socket_file.cpp
  settings/config_file.cpp settings/options.cpp
  workers/listings.cpp workers/quarantine.cpp workers/reader_pool.cpp workers/uploader.cpp
  workers/warmer.cpp)
target_link_libraries(brickcache_server
  PUBLIC brickcache_backend brickcache_policy brickcache_reader spdlog::spdlog PkgConfig::systemd
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::prometheus)
# So that Asio allocates with `new`, which the memory reserve stands behind.
target_compile_definitions(brickcache_server PUBLIC BOOST_ASIO_DISABLE_STD_ALIGNED_ALLOC BOOST_ASIO_DISABLE_BOOST_ALIGN)
set(page ${CMAKE_CURRENT_SOURCE_DIR}/monitor/status)
set_source_files_properties(monitor/status_page.cpp PROPERTIES
  OBJECT_DEPENDS "${page}/status.html;${page}/status.js" COMPILE_DEFINITIONS BRICKCACHE_STATUS_FOLDER="${page}")

add_executable(brickcached main.cpp)
target_link_libraries(brickcached PRIVATE brickcache_server)
add_dependencies(brickcached brickcache_dicom)
compile_quickly_if_sanitized(brickcache_server brickcached)
