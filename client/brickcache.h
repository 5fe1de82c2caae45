// The client library. examples/sum_bricks.cu shows it in use.
//
// Failures are thrown as `brickcache::Error`. A `Client` or a `Volume` may be used from many threads at
// once; a `Batch` or a `Lease` from one at a time. The connection stays open until the last object that
// came from it is gone. None of them works in a forked child.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "../proto/error.h"
#include "../proto/geometry.h"
#include "../proto/request.h"
#include "../proto/value_range.h"
#include "../proto/volume.h"

struct CUstream_st;

namespace brickcache {

/// A `cudaStream_t` or a `CUstream` of the daemon's GPU. Null is the legacy default stream.
using CudaStream = CUstream_st*;

class DaemonLink;

struct BrickRequest {
  BrickCoord at;  ///< Counted in bricks. Those beyond the volume are zero.
  std::uint16_t level = 0;
  Priority priority = kDefaultPriority;
};

/// A request for each brick of the box.
std::vector<BrickRequest> requests_for(const BrickBox& bricks, std::uint16_t level = 0,
                                       Priority priority = kDefaultPriority);

struct BatchOptions {
  /// For throughput, not for the first answer: blocks that are mostly wanted go up whole.
  bool bulk = false;

  /// What is unanswered by then is answered `timed_out`. With 0, only resident bricks are granted.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);

  /// A brick that has no value in this range is answered `skipped`, and takes no slot. Not for `acquire`.
  std::optional<ValueRange> visible{};

  /// If not, a brick for which every slot is leased is answered `no_room`. Not for `acquire`.
  bool wait_for_slots = true;
};

/// What lies beyond a volume, named as NumPy's `pad` does.
enum class Padding : std::uint8_t {
  constant,
  edge,     ///< The nearest voxel.
  reflect,  ///< Mirrored at the centres of the outermost voxels.
};

/// Boxes of one shape. Voxel i of a patch is the level's at `corner + i * step`.
struct Patches {
  std::span<const VoxelCoord> corners;
  VoxelCoord shape;
  VoxelCoord step = VoxelCoord::all(1);  ///< May be negative.
  std::uint16_t level = 0;
  Padding padding = Padding::constant;
  std::uint64_t fill = 0;  ///< The constant, as the bits of a voxel.
};

class Volume;

/// Boxes of one shape, each from a volume of its own. Those are of one client and one type. Beyond them is
/// zero.
struct Crops {
  struct Crop {
    const Volume* volume = nullptr;
    VoxelCoord corner;
    std::uint16_t level = 0;
  };

  std::span<const Crop> each;
  VoxelCoord shape;
};

/// A hold on a slot. Until it is released, the slot holds this brick, whatever happens to the daemon.
class Lease {
 public:
  Lease() = default;
  Lease(Lease&& other) noexcept;
  Lease& operator=(Lease&& other) noexcept;
  ~Lease() { release(); }

  explicit operator bool() const { return link_ != nullptr; }

  /// The brick with its ghost layer, dense, x fastest, read-only. On the `cuda` back end it is a device
  /// pointer in the GPU's primary context; on `host`, an ordinary one.
  const void* data() const;
  std::size_t bytes() const { return bytes_; }

  /// Of its slot in the daemon's pool.
  std::uint64_t offset() const { return offset_; }

  /// The voxels that `data` holds, ghost layer included. Those beyond the volume are zero.
  const VoxelBox& extent() const { return extent_; }

  /// True for a brick that is all zero. Those share one slot and cost no quota.
  bool zero() const { return id_ == 0; }

  /// Returns when `out`, which must have `bytes()` bytes, is filled.
  void copy_to_host(std::span<std::byte> out) const;

  /// Releases the slot once the work that is now in `stream` has finished. Does not wait.
  void release(CudaStream stream);

  /// Releases the slot once all of this process's present work on the GPU has finished. With a driver of CUDA
  /// 12.5 or later it does not wait.
  void release_after_all_work();

  /// If `data` was called, first waits for all of this process's work on the GPU, as cudaFree does.
  void release() noexcept;

  /// The same for many leases, at the cost of one. They are left empty.
  friend void release_all(std::span<Lease> leases, CudaStream stream);
  friend void release_all(std::span<Lease> leases) noexcept;

 private:
  friend class Batch;
  friend class Volume;

  DaemonLink& link() const;
  template <class GiveBack>
  static void release_by_link(std::span<Lease> leases, GiveBack give_back);

  std::shared_ptr<DaemonLink> link_;
  std::uint64_t id_ = 0;
  std::uint64_t offset_ = 0;
  std::size_t bytes_ = 0;
  VoxelBox extent_;
  mutable bool pointer_taken_ = false;
};

void release_all(std::span<Lease> leases, CudaStream stream);
void release_all(std::span<Lease> leases) noexcept;

/// The one answer to a request.
struct BrickResult {
  std::size_t index = 0;  ///< Of the request in its batch.
  Lease lease{};          ///< Empty after an error, in a preload, and if the brick was skipped.
  bool zero = false;
  bool skipped = false;

  /// The brick's values, ghost layer included. In a derived level, also those of level 0 below it.
  ValueRange range = ValueRange::all();
  std::shared_ptr<const Error> error{};
};

/// Requests in flight. Destroying it cancels what is unanswered.
class Batch {
 public:
  Batch(Batch&& other) noexcept;
  Batch& operator=(Batch&& other) noexcept;
  ~Batch();

  /// True once every request's result has been handed out.
  bool done() const;

  /// The results that have come in, in no fixed order. `wait` returns at least one unless `done()`.
  std::vector<BrickResult> wait();
  std::vector<BrickResult> wait_for(std::chrono::milliseconds patience);
  std::vector<BrickResult> poll() { return wait_for({}); }

  /// Each open request still gets its one result: `cancelled`, or a grant that was already on its way.
  /// With indices, only those are cancelled.
  void cancel(std::span<const std::uint32_t> indices = {});

 private:
  friend class Volume;
  struct State;

  enum class Terms : std::uint8_t { each_alone, all_or_nothing };

  Batch(std::shared_ptr<DaemonLink> link, std::uint64_t volume, std::size_t width,
        std::span<const BrickRequest> requests, Target target, Terms terms, const BatchOptions& options);
  std::vector<BrickResult> collect(std::chrono::steady_clock::time_point deadline);
  void take_answers(std::span<const std::byte> payload, std::vector<BrickResult>& results);

  std::unique_ptr<State> state_;
};

/// An open volume. It shows its file as it was when opened, or fails with `changed`.
class Volume {
 public:
  const VolumeInfo& info() const;

  /// The bricks whose cores make up a level.
  BrickBox bricks(std::uint16_t level = 0) const;

  /// Waits for all the bricks, and returns their leases in order. It is all or nothing: it holds no slot
  /// while it waits for others, and if one brick fails it throws that error and leases none.
  std::vector<Lease> acquire(std::span<const BrickRequest> requests, const BatchOptions& options = {}) const;
  Lease acquire(const BrickRequest& request, const BatchOptions& options = {}) const;

  /// Returns at once. Each brick is granted or refused on its own. The batch may be larger than the quota:
  /// it goes on as leases are released.
  Batch acquire_async(std::span<const BrickRequest> requests, const BatchOptions& options = {}) const;

  /// Brings bricks into slots (`Target::gpu`) or host memory (`Target::host`), and leaves them evictable.
  Batch preload(std::span<const BrickRequest> requests, Target target,
                const BatchOptions& options = {.bulk = true}) const;

  /// Of all the patches, one after another, each dense with x fastest.
  std::size_t bytes_of(const Patches& patches) const;

  /// Copies patches of any size into host memory, on all cores. It uses neither slots nor CUDA.
  void read(const Patches& patches, std::span<std::byte> out) const;

  /// The same into memory of the daemon's GPU, in the order of `stream`. It waits for the voxels, but for the
  /// stream only while much is still on its way to it. On the host back end, `out` is host memory.
  void read_to_device(const Patches& patches, void* out, std::size_t bytes, CudaStream stream) const;

  /// Takes about as long as reading 64 MiB, whatever the volume's size.
  Preview preview() const;

  /// How much of level 0 the daemon may still have to read for the derived bricks that requests wait for.
  std::uint64_t bytes_to_derive() const;

 private:
  friend class Client;
  friend class DeviceArray;
  friend class Resampler;
  friend class Pager;
  friend void read_to_device(const Crops& crops, void* out, std::size_t bytes, CudaStream stream);
  struct State;

  explicit Volume(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  Batch submit(std::span<const BrickRequest> requests, Target target, Batch::Terms terms,
               const BatchOptions& options) const;

  std::shared_ptr<const State> state_;
};

std::size_t bytes_of(const Crops& crops);

/// As `Volume::read_to_device`. One request to the daemon finds the resident bricks of all.
void read_to_device(const Crops& crops, void* out, std::size_t bytes, CudaStream stream);

class Client {
 public:
  /// Connects to `socket`, else to $BRICKCACHE_SOCKET, else to the user's default daemon. After a
  /// `disconnected` error, make a new one.
  explicit Client(const std::string& socket = "");

  const DaemonInfo& daemon() const;

  /// A relative path starts from this process's working folder.
  /// Bare voxels that are gzipped have to be unpacked to check their shape; `progress` then hears how many of
  /// its bytes are left.
  Volume open(VolumeSpec spec, const std::function<void(std::uint64_t)>& progress = {}) const;

  /// A handle that is as old as an earlier one, of any client or daemon: it shows the same voxels, or fails
  /// with `changed`.
  Volume reopen(VolumeSpec spec, const VolumeVersion& version) const;

  /// What `VolumeSpec::array` may be for this file. It is one empty name if the format has no names.
  std::vector<std::string> arrays(const std::string& path) const;

  /// Says that this process is drawing, so that the daemon keeps off the GPU's compute engine.
  void set_interactive(bool interactive) const;

  /// What `brickcache stats --json` prints. Without volumes, it spares the daemon a walk through its pools.
  std::string stats_json(bool with_volumes = false) const;

  /// Drops what nobody has leased of a file, of all files below a folder, or with no path of everything.
  Evicted evict(const std::string& path = "", bool gpu_only = false) const;

 private:
  Volume open_as_of(VolumeSpec spec, const VolumeVersion& version,
                    const std::function<void(std::uint64_t)>& progress) const;

  std::shared_ptr<DaemonLink> link_;
};

}  // namespace brickcache
