// The daemon's slot pool, mapped read-only into this process.
#pragma once

#include <memory>
#include <span>

#include "client/pool/pieces.h"

#include "proto/request.h"

#include "util/handle.h"
#include "util/os/descriptor.h"

struct CUstream_st;

namespace brickcache {

class ThreadTeam;
namespace resampling {
struct Cell;
struct Part;
}  // namespace resampling

class PoolView {
 public:
  /// A point in a stream.
  class Fence {
   public:
    Fence() = default;
    Fence(const Fence&) = delete;
    Fence& operator=(const Fence&) = delete;
    virtual ~Fence() = default;

    /// Does not wait.
    virtual bool passed() const = 0;

    /// Throws `device` if the work before it has failed, so that it will never pass.
    virtual void require_reachable() const = 0;

    /// Makes later work in `stream` wait for this point.
    virtual void precede(CUstream_st* stream) const = 0;
  };
  using SharedFence = std::shared_ptr<const Fence>;

  PoolView() = default;
  PoolView(const PoolView&) = delete;
  PoolView& operator=(const PoolView&) = delete;
  virtual ~PoolView() = default;

  virtual const void* address(std::uint64_t offset) const = 0;
  virtual void copy_to_host(const void* from, std::span<std::byte> out) const = 0;

  /// Memory that lies where the pool does, and is written in the order of a stream.
  struct Output {
    std::byte* data = nullptr;
    PieceLayout layout;
    CUstream_st* stream = nullptr;
  };

  /// `offsets` has the slot of each brick of each piece. It passes over those that are `kNotInSlot`.
  virtual void gather_slots(std::span<const SlottedPiece> pieces, std::span<const std::uint64_t> offsets,
                            BrickFormat brick, const Output& output) const = 0;

  /// Copies pieces of other arrays in the pool.
  virtual void gather(std::span<const FoundPiece> pieces, const Output& output) const = 0;

  /// Copies pieces of host memory, and returns when it has done with that.
  virtual void send(ThreadTeam& team, std::span<const FoundPiece> pieces, const Output& output) const = 0;

  /// A fence behind the work now in `stream`. Null if no GPU work can read this pool.
  virtual SharedFence fence(CUstream_st* stream) const = 0;
  virtual SharedFence fence_all_work() const = 0;

  // Memory of this process's own that lies where the pool does, and staging for copies to and from it.
  virtual Handle<std::byte*> allocate(std::size_t bytes) const = 0;
  virtual Handle<std::byte*> allocate_staging(std::size_t bytes) const = 0;
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes, CUstream_st* stream) const = 0;
  virtual void clear(std::byte* memory, std::size_t bytes, CUstream_st* stream) const = 0;

  /// Waits for all of this process's GPU work. False if some may still be running.
  virtual bool drain() const noexcept = 0;
};

/// What only a pool on a GPU has.
class GpuPoolView : public PoolView {
 public:
  /// Of the GPU, among those that this process sees.
  virtual int ordinal() const = 0;

  /// Memory for work in `result_stream`. Once it is let go, it is reused only after all work on the GPU so
  /// far. It waits for the GPU while too much that was let go is in that state.
  virtual Handle<std::byte*> allocate_result(std::size_t bytes) const = 0;
  virtual CUstream_st* result_stream() const = 0;

  virtual void resample(std::span<const resampling::Part> parts, std::span<const resampling::Cell> table,
                        std::byte* out, CUstream_st* stream) const = 0;
};

std::unique_ptr<PoolView> map_host_pool(const Descriptor& pool);
std::unique_ptr<PoolView> map_cuda_pool(const Descriptor& pool, const DeviceInfo& device);

}  // namespace brickcache
