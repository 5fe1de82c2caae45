// Patches in GPU memory that the library allocates, for the Python package to hand on.
#pragma once

#include <functional>

#include "client/brickcache.h"
#include "client/pool/pool_view.h"
#include "util/handle.h"

namespace brickcache {

/// It may be destroyed while kernels on any stream still use it: the memory is reused only after them.
class DeviceArray {
 public:
  /// Returns once every brick has been granted. The copies may still be running.
  DeviceArray(const Volume& volume, const Patches& patches);

  /// `fill` writes so many bytes in the order of the stream that it is given.
  DeviceArray(const Volume& volume, std::size_t bytes, const std::function<void(void*, CudaStream)>& fill);

  /// Of the daemon's GPU, among those that this process sees.
  static int ordinal_of(const Volume& volume);

  void* data() const { return memory_.get(); }

  /// Makes later work in `stream` wait until the array is filled.
  void precede(CudaStream stream) const { filled_->precede(stream); }

  /// After all of this process's GPU work, which may be writing to it.
  void copy_to_host(std::span<std::byte> out) const;

 private:
  std::shared_ptr<DaemonLink> link_;
  std::size_t bytes_;
  Handle<std::byte*> memory_;
  PoolView::SharedFence filled_;
};

}  // namespace brickcache
