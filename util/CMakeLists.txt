add_library(brickcache_util STATIC
  text.cpp
  os/descriptor.cpp os/mapping.cpp os/thread_team.cpp os/unix_socket.cpp
  voxels/copy.cpp)
target_link_libraries(brickcache_util PUBLIC brickcache_proto Threads::Threads PRIVATE Boost::headers)

if(WITH_CUDA)
  target_sources(brickcache_util PRIVATE cuda/driver.cpp)
  target_include_directories(brickcache_util SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(brickcache_util PUBLIC ${CMAKE_DL_LIBS})
endif()
