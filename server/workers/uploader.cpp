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
    : io_(io),
      backend_(backend),
      brick_voxels_(plan.brick.voxels()),
      lanes_(plan.work_bytes > 0 ? kAllLanes : kLanes) {}

void Uploader::upload(Upload upload, bool pinning, std::function<void(const SharedError&)> done) {
  // Two hand-overs between threads would take as long as a lone brick's copy does.
  const bool at_once = in_lanes_ == 0 && !pinning && !upload.whole_block && upload.copies.size() == 1 &&
                       brick_voxels_ * upload.width <= kMaxAtOnceBytes;
  ++in_lanes_;
  auto copy = [this, upload = std::move(upload), done = std::move(done)]() mutable {
    run(upload.lane, [&] { backend_.copy(upload); }, std::move(done));
  };
  if (at_once) {
    copy();
  } else {
    post(lanes_, std::move(copy));
  }
}

void Uploader::decode(DecodeJob job, std::function<void(const DecodeResult&)> done) {
  ++in_lanes_;
  post(lanes_, [this, job = std::move(job), done = std::move(done)] {
    const auto result = std::make_shared<DecodeResult>();
    run(
        job.lane, [&] { *result = backend_.decode(job); },
        [result, done](const SharedError& /*error*/) { done(*result); });
  });
}

void Uploader::run(std::size_t lane, const std::function<void()>& work,
                   std::function<void(const SharedError&)> done) {
  SharedError failure;
  try {
    work();
  } catch (const Error& error) {
    failure = std::make_shared<Error>(error);
  }
  post(io_, [this, lane, done = std::move(done), failure, lost = failure && !backend_.recover(lane)] {
    if (lost) {
      throw Error(
          ErrorCode::device,
          fmt::format(
              "the GPU is lost: {}. Look at nvidia-smi and the kernel's log, then start the daemon again",
              failure->what()));
    }
    if (failure)
      spdlog::warn("{}. {}", failure->what(),
                   lane < kLanes ? "Those bricks failed, and can be asked for again"
                                 : "The CPU decodes those bricks instead");
    --in_lanes_;
    done(failure);
  });
}

}  // namespace brickcache
