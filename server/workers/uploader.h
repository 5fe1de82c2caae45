// The threads that call the back end, so that the policy's thread waits for nothing longer than one
// brick's copy.
#pragma once

#include <boost/asio/thread_pool.hpp>
#include <functional>

#include "cache/backend/backend.h"
#include "cache/model/upload.h"

namespace boost::asio {
class io_context;
}

namespace brickcache {

class Uploader {
 public:
  Uploader(boost::asio::io_context& io, Backend& backend, const MemoryPlan& plan);

  /// `done` runs on the daemon's thread, with the error if the copy failed. If the device is lost, that is
  /// thrown there instead. While memory is being pinned, a call of the driver may take long.
  void upload(Upload upload, bool pinning, std::function<void(const SharedError&)> done);

  /// Likewise. The result is empty if the device has failed.
  void decode(DecodeJob job, std::function<void(const DecodeResult&)> done);

 private:
  /// Call it on the lane's thread.
  void run(std::size_t lane, const std::function<void()>& work, std::function<void(const SharedError&)> done);

  boost::asio::io_context& io_;
  Backend& backend_;
  std::uint64_t brick_voxels_;
  std::size_t in_lanes_ = 0;
  boost::asio::thread_pool lanes_;
};

}  // namespace brickcache
