// The thread that copies parts of slots into clients' windows, in the order in which they ask.
//
// It needs no hold on the slots. A client that names one that it has not leased spoils only its own window,
// with voxels that it could have read from the pool.
#pragma once

#include <boost/asio/thread_pool.hpp>
#include <functional>

#include "cache/backend/backend.h"
#include "util/handle.h"
#include "util/os/mapping.h"

namespace boost::asio {
class io_context;
}

namespace brickcache {

class Downloader {
 public:
  /// Pinned at its first use.
  struct Window {
    Mapping mapping;
    std::optional<Handle<void*>> pinning{};
  };

  Downloader(boost::asio::io_context& io, Backend& backend, BrickFormat brick);

  /// Throws `bad_request` for a part beyond its slot, the pool or the window. `done` runs on the daemon's
  /// thread.
  void download(std::shared_ptr<Window> window, Download download,
                std::function<void(const SharedError&)> done);

  /// Unpinning waits for the GPU, which the daemon's thread must not.
  void retire(std::shared_ptr<Window> window);

 private:
  boost::asio::io_context& io_;
  Backend& backend_;
  BrickFormat brick_;
  std::uint64_t pool_bytes_;
  boost::asio::thread_pool thread_{1};
};

}  // namespace brickcache
