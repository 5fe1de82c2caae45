#include "server/workers/warmer.h"

#include <spdlog/spdlog.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "proto/error.h"
#include "util/os/mapping.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kPassageBytesPerReader = 16 * kMiB;

void populate_on_threads(std::span<std::byte> arena, std::uint64_t from, std::uint64_t bytes,
                         std::size_t threads) {
  constexpr std::uint64_t kSliceBytes = 16 * kMiB;  // Whole huge pages, but at the two ends.
  boost::asio::thread_pool pool(threads);
  for (std::uint64_t at = from; at < from + bytes; at = round_down(at + kSliceBytes, kSliceBytes)) {
    const std::uint64_t end = std::min(round_down(at + kSliceBytes, kSliceBytes), from + bytes);
    boost::asio::post(pool, [=] { populate(arena.subspan(at, end - at)); });
  }
  pool.join();
}

}  // namespace

Warmer::Warmer(boost::asio::io_context& io, Backend& backend, const MemoryPlan& plan,
               std::span<std::byte> arena, std::function<void()> grown)
    : io_(io),
      backend_(backend),
      pool_(plan.pool),
      cores_(plan.readers),
      arena_(arena),
      grown_(std::move(grown)) {
  populate_on_threads(arena, plan.passage.offset,
                      std::min(plan.passage.bytes(), plan.readers * kPassageBytesPerReader), cores_);
  unpinned_ += warm(0, cores_) ? 0 : 1;
}

bool Warmer::warm(std::uint64_t segment, std::size_t threads) {
  const std::uint64_t offset = pool_.offset + segment * pool_.segment_bytes;
  try {
    // The page faults are most of the cost. Taken first, they do not hold the driver's locks.
    populate_on_threads(arena_, offset, pool_.segment_bytes, threads);
    backend_.pin(arena_.subspan(offset, pool_.segment_bytes));
    return true;
  } catch (const std::runtime_error& error) {
    spdlog::warn("{}; uploads from it will be slower. A smaller --host-memory may avoid this", error.what());
    return false;
  }
}

void Warmer::grow_to(std::uint64_t bytes) {
  for (; wanted_ < pool_.segments && wanted_ * pool_.segment_bytes < bytes; ++wanted_) {
    boost::asio::post(thread_, [this, segment = wanted_] {
      boost::asio::post(io_, [this, pinned = warm(segment, (cores_ + 7) / 8)] {
        ++ready_;
        unpinned_ += pinned ? 0 : 1;
        grown_();
      });
    });
  }
}

}  // namespace brickcache
