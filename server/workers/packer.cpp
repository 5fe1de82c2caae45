#include "server/workers/packer.h"

#include <algorithm>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <numeric>

#include "cache/codec/packed_block.h"

namespace brickcache {

void Packer::run(PackJob job, Done done) {
  if (job.kind == PackJob::Kind::unpack) {
    unpack(std::move(job), std::move(done));
    return;
  }
  boost::asio::post(pool_, [this, job = std::move(job), done = std::move(done)] {
    PackedSizes sizes;
    if (job.kind == PackJob::Kind::pack) {
      sizes = pack_in_place(arena_.subspan(job.from, job.plain_bytes), job.width);
    } else {
      std::copy_n(&arena_[job.from], std::accumulate(job.sizes.begin(), job.sizes.end(), std::size_t{0}),
                  &arena_[job.to]);
    }
    boost::asio::post(io_, [done, sizes = std::move(sizes)] { done(sizes); });
  });
}

// A client may be waiting for one brick of it, so all threads share the block.
void Packer::unpack(PackJob job, Done done) {
  struct Shared {
    PackJob job;
    Done done;
    std::atomic<std::size_t> parts_left = 0;
  };
  const auto shared = std::make_shared<Shared>();
  const std::size_t frames = job.sizes.size();
  const std::size_t parts = std::clamp<std::size_t>(frames / 64, 1, threads_);
  shared->job = std::move(job);
  shared->done = std::move(done);
  shared->parts_left = parts;
  for (std::size_t part = 0; part < parts; ++part) {
    boost::asio::post(pool_,
                      [this, shared, first = part * frames / parts, end = (part + 1) * frames / parts] {
                        const PackJob& whole = shared->job;
                        unpack_frames(&arena_[whole.from], whole.sizes, first, end,
                                      arena_.subspan(whole.to, whole.plain_bytes), whole.width);
                        if (--shared->parts_left == 0) boost::asio::post(io_, [shared] { shared->done({}); });
                      });
  }
}

}  // namespace brickcache
