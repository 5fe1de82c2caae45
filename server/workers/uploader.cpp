#include "server/workers/uploader.h"

#include <spdlog/spdlog.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {

using boost::asio::post;

constexpr std::uint64_t kMaxAtOnceBytes = 5 * kMiB / 4;

Uploader::Uploader(boost::asio::io_context& io, Backend& backend, const MemoryPlan& plan)
    : io_(io), backend_(backend), brick_voxels_(plan.brick.voxels()) {}

void Uploader::upload(Upload upload, bool pinning, std::function<void(const SharedError&)> done) {
  // Two hand-overs between threads would take as long as a lone brick's copy does.
  const bool at_once = in_lanes_ == 0 && !pinning && !upload.whole_block && upload.copies.size() == 1 &&
                       brick_voxels_ * upload.width <= kMaxAtOnceBytes;
  ++in_lanes_;
  auto copy = [this, upload = std::move(upload), done = std::move(done)] {
    SharedError failure;
    try {
      backend_.copy(upload);
    } catch (const Error& error) {
      failure = std::make_shared<Error>(error);
    }
    post(io_, [this, done, failure, lost = failure && !backend_.recover(upload.lane)] {
      if (lost) {
        throw Error(
            ErrorCode::device,
            fmt::format(
                "the GPU is lost: {}. Look at nvidia-smi and the kernel's log, then start the daemon again",
                failure->what()));
      }
      if (failure) spdlog::warn("{}. Those bricks failed, and can be asked for again", failure->what());
      --in_lanes_;
      done(failure);
    });
  };
  if (at_once) {
    copy();
  } else {
    post(lanes_, std::move(copy));
  }
}

}  // namespace brickcache
