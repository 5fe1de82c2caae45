// The daemon's slot pool, mapped read-only into this process.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "proto/descriptor.h"
#include "proto/request.h"

struct CUstream_st;

namespace brickcache {

class PoolView {
 public:
  /// Tells, without waiting, whether some GPU work has finished.
  using Fence = std::function<bool()>;

  PoolView() = default;
  PoolView(const PoolView&) = delete;
  PoolView& operator=(const PoolView&) = delete;
  virtual ~PoolView() = default;

  virtual const void* address(std::uint64_t offset) const = 0;
  virtual void copy_to_host(std::uint64_t offset, std::span<std::byte> out) const = 0;

  /// A fence behind the work now in `stream`. Empty if no GPU work can read this pool.
  virtual Fence fence(CUstream_st* stream) const = 0;

  /// Waits for all of this process's GPU work. False if some may still be running.
  virtual bool drain() const noexcept = 0;
};

std::unique_ptr<PoolView> map_host_pool(const Descriptor& pool);
std::unique_ptr<PoolView> map_cuda_pool(const Descriptor& pool, const DeviceInfo& device);

}  // namespace brickcache
