// Gives the host pool its pages and pins them, a segment at a time and ahead of its use.
#pragma once

#include <boost/asio/thread_pool.hpp>
#include <functional>

#include "cache/backend/backend.h"

namespace boost::asio {
class io_context;
}

namespace brickcache {

class Warmer {
 public:
  /// Returns when the first segment is ready. `grown` runs on the daemon's thread after each further one.
  Warmer(boost::asio::io_context& io, Backend& backend, const MemoryPlan& plan, std::span<std::byte> arena,
         std::function<void()> grown);

  /// From the pool's start. It returns at once.
  void grow_to(std::uint64_t bytes);

  std::uint64_t ready_bytes() const { return ready_ * pool_.segment_bytes; }
  std::size_t segments_pinning() const { return wanted_ - ready_; }
  std::size_t segments_unpinned() const { return unpinned_; }

 private:
  /// False if it could not be pinned.
  bool warm(std::uint64_t segment, std::size_t threads);

  boost::asio::io_context& io_;
  Backend& backend_;
  ArenaPlan pool_;
  std::size_t cores_;
  std::span<std::byte> arena_;
  std::function<void()> grown_;
  std::size_t wanted_ = 1;
  std::size_t ready_ = 1;
  std::size_t unpinned_ = 0;
  boost::asio::thread_pool thread_{1};
};

}  // namespace brickcache
