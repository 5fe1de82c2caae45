add_library(brickcache_client STATIC
  batch.cpp client.cpp daemon_link.cpp host_pool_view.cpp lease.cpp page_table.cpp release_queue.cpp view.cpp
  working_set.cpp
  $<IF:$<BOOL:${WITH_CUDA}>,cuda_pool_view.cpp,no_cuda.cpp>)
target_link_libraries(brickcache_client PUBLIC brickcache_proto)
add_library(brickcache::client ALIAS brickcache_client)
