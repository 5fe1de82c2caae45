// Where the slots live. Both back ends pass tests/cache/backend/backend_test.cpp.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "cache/model/memory_plan.h"
#include "cache/model/upload.h"
#include "proto/request.h"
#include "util/os/descriptor.h"

namespace brickcache {

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual DeviceInfo describe() const = 0;

  /// What a client maps to read the pool. The zero slot in it is zero.
  virtual int pool_descriptor() const = 0;

  /// Returns when other processes can see the bricks. Lanes may run at once, each on its own thread.
  virtual void copy(const Upload& upload) = 0;

  /// Likewise, on a plan that has room for it. A tile that is damaged is not decoded, and does no harm.
  virtual DecodeResult decode(const DecodeJob& job) = 0;

  /// After either has thrown: waits until its lane writes no more. False if the device is lost.
  virtual bool recover(std::size_t lane) = 0;

  /// Makes copies from this part of the arena fast. It is slow, and runs beside the lanes; copies are
  /// right without it.
  virtual void pin(std::span<std::byte> segment) = 0;
};

/// A device that has been found, before the budgets are known.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual BackendKind kind() const = 0;

  /// Free memory of the device's own: 0 if the slots come out of host memory.
  virtual std::uint64_t free_bytes() const = 0;
  virtual std::uint64_t page_bytes() const = 0;

  /// The device and the arena must outlive the back end.
  virtual std::unique_ptr<Backend> make_backend(const MemoryPlan& plan, std::span<std::byte> arena) const = 0;
};

std::unique_ptr<Device> open_host_device();

/// Throws `device`, with the reason, if there is no such GPU, or it cannot share memory or load the kernels.
std::unique_ptr<Device> open_cuda_device(int ordinal);

/// Takes none of its memory.
DeviceInfo describe_cuda_device(int ordinal);

}  // namespace brickcache
