#include "server/uploader.h"

#include <spdlog/spdlog.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "proto/error.h"

namespace brickcache {

using boost::asio::post;

Uploader::Uploader(boost::asio::io_context& io, Backend& backend, const ArenaPlan& blocks,
                   std::span<std::byte> arena)
    : io_(io), backend_(backend), blocks_(blocks), arena_(arena), segment_used_(blocks.segments) {}

void Uploader::upload(Upload upload, std::function<void()> done) {
  post(lanes_, [this, upload = std::move(upload), done = std::move(done)]() mutable {
    try {
      backend_.copy(upload);
      post(io_, std::move(done));
    } catch (const Error& error) {
      post(io_, [error] { throw Error(error.code(), std::string("the GPU is lost: ") + error.what()); });
    }
  });
}

void Uploader::will_use(std::uint64_t block_offset) {
  const std::uint64_t segment = (block_offset - blocks_.offset) / blocks_.segment_bytes;
  if (segment_used_[segment]) return;
  segment_used_[segment] = true;
  ++segments_pinning_;
  post(pinner_, [this, segment] {
    try {
      backend_.pin(arena_.subspan(blocks_.offset + segment * blocks_.segment_bytes, blocks_.segment_bytes));
    } catch (const Error& error) {
      spdlog::warn("{}; uploads from it will be slower. A smaller --host-memory may avoid this",
                   error.what());
    }
    post(io_, [this] { --segments_pinning_; });
  });
}

}  // namespace brickcache
