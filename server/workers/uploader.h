// The threads that call the back end, so that the policy's thread waits for nothing longer than one
// brick's copy.
#pragma once

#include <boost/asio/thread_pool.hpp>
#include <functional>
#include <vector>

#include "cache/backend/backend.h"
#include "cache/model/upload.h"

namespace boost::asio {
class io_context;
}

namespace brickcache {

class Uploader {
 public:
  Uploader(boost::asio::io_context& io, Backend& backend, const MemoryPlan& plan, std::span<std::byte> arena);

  /// `done` runs on the daemon's thread, with the error if the copy failed. If the device is lost, that is
  /// thrown there instead.
  void upload(Upload upload, std::function<void(const SharedError&)> done);

  /// Starts to pin the segment that holds this block, the first time that one is used.
  void will_use(std::uint64_t block_offset);

  std::size_t segments_pinning() const { return segments_pinning_; }
  std::size_t segments_unpinned() const { return segments_unpinned_; }

 private:
  boost::asio::io_context& io_;
  Backend& backend_;
  std::uint64_t brick_voxels_;
  ArenaPlan blocks_;
  std::span<std::byte> arena_;
  std::vector<bool> segment_used_;
  std::size_t segments_pinning_ = 0;
  std::size_t segments_unpinned_ = 0;
  std::size_t in_lanes_ = 0;
  boost::asio::thread_pool lanes_{kLanes};
  boost::asio::thread_pool pinner_{1};
};

}  // namespace brickcache
