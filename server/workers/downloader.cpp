#include "server/workers/downloader.h"

#include <spdlog/spdlog.h>

#include <bit>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "proto/error.h"

namespace brickcache {

Downloader::Downloader(boost::asio::io_context& io, Backend& backend, BrickFormat brick)
    : io_(io), backend_(backend), brick_(brick), pool_bytes_(backend.describe().pool_bytes) {}

void Downloader::download(std::shared_ptr<Window> window, Download download,
                          std::function<void(const SharedError&)> done) {
  const std::size_t width = download.width;
  const auto fits = [&](std::uint64_t offset, std::uint64_t voxels, std::uint64_t room_bytes) {
    return offset <= room_bytes && voxels * width <= room_bytes - offset;
  };
  std::uint64_t all_voxels = 0;
  const auto sound = [&](const Download::Part& part) {
    for (int i = 0; i < kAxes; ++i) {
      if (part.from[i] < 0 || part.shape[i] < 1 || part.shape[i] > brick_.edge() - part.from[i]) return false;
    }
    all_voxels += part.shape.product();
    const std::size_t window_bytes = window->mapping.bytes().size();
    return fits(part.slot_offset, brick_.voxels(), pool_bytes_) && fits(0, all_voxels, window_bytes) &&
           fits(part.window_offset, part.shape.product(), window_bytes);
  };
  if (!std::has_single_bit(width) || width > 8 || download.parts.size() > kMaxCopiedParts ||
      !std::ranges::all_of(download.parts, sound))
    throw Error(ErrorCode::bad_request, "the parts to copy do not fit their slots, the pool or the window");

  boost::asio::post(
      thread_, [this, window = std::move(window), download = std::move(download), done = std::move(done)] {
        try {
          if (!window->pinning) {
            window->pinning.emplace();
            window->pinning = backend_.pin_window(window->mapping.bytes());
          }
        } catch (const Error& error) {
          spdlog::warn("{}; a client's reads into host memory will be slower", error.what());
        }
        SharedError failure;
        try {
          backend_.download(download, window->mapping.data());
        } catch (const Error& error) {
          failure = std::make_shared<Error>(error);
        }
        boost::asio::post(io_, [done, failure] { done(failure); });
      });
}

void Downloader::retire(std::shared_ptr<Window> window) {
  if (window) boost::asio::post(thread_, [window = std::move(window)] {});
}

}  // namespace brickcache
