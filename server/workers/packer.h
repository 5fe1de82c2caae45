// The threads that pack, move and unpack blocks in the arena.
#pragma once

#include <boost/asio/thread_pool.hpp>
#include <functional>
#include <span>
#include "cache/model/pack_job.h"

namespace boost::asio {
class io_context;
}

namespace brickcache {

class Packer {
 public:
  using Done = std::function<void(PackedSizes)>;

  Packer(boost::asio::io_context& io, std::span<std::byte> arena, std::size_t threads)
      : io_(io), arena_(arena), threads_(threads), pool_(threads) {}

  /// `done` runs on the daemon's thread.
  void run(PackJob job, Done done);

 private:
  void unpack(PackJob job, Done done);

  boost::asio::io_context& io_;
  std::span<std::byte> arena_;
  std::size_t threads_;
  boost::asio::thread_pool pool_;
};

}  // namespace brickcache
