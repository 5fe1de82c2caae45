// The vocabulary of a request for bricks, and the protocol's limits.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "geometry.h"

namespace brickcache {

inline constexpr std::uint32_t kProtocolVersion = 7;

inline constexpr std::size_t kMaxMessageBytes = std::size_t{4} << 20;
inline constexpr std::size_t kMaxBatchBricks = 65536;
inline constexpr std::uint64_t kNotInSlot = UINT64_MAX;    ///< In place of an offset.
inline constexpr std::size_t kMaxOpenBatches = 4096;       ///< For each client.
inline constexpr std::size_t kMaxQueuedBricks = 262144;    ///< In one client's open batches.
inline constexpr std::size_t kAssuredQueuedBricks = 2048;  ///< However many the others have.
inline constexpr std::size_t kMaxOpenVolumes = 4096;       ///< For each client.
inline constexpr std::size_t kMaxNameBytes = 4096;         ///< A path, an array's name or its axes.
inline constexpr std::size_t kMaxErrorBytes = 16384;       ///< A longer message is cut.
inline constexpr std::size_t kMaxClients = 512;
inline constexpr std::size_t kMaxListedBytes = kMaxMessageBytes / 2;  ///< Names, and 16 bytes for each.

inline constexpr std::size_t kMaxBorrowedBoxes = 16384;  ///< In one message.

/// Higher is served first.
using Priority = std::int16_t;
inline constexpr Priority kVisiblePriority = 100;  ///< A view's bricks, plus their level.
inline constexpr Priority kDefaultPriority = 0;
inline constexpr Priority kPrefetchPriority = -100;
inline constexpr Priority kPreloadPriority = -1000;

/// Where a batch takes its bricks. The values travel on the wire.
enum class Target : std::uint8_t {
  lease,  ///< Into slots, held until they are released.
  gpu,    ///< Into slots, left evictable.
  host,   ///< Into blocks, left evictable.
};

/// The values travel on the wire.
enum class BackendKind : std::uint8_t { host, cuda };

constexpr const char* name_of(BackendKind kind) {
  return kind == BackendKind::cuda ? "cuda" : "host";
}

/// Where the slots live.
struct DeviceInfo {
  BackendKind backend = BackendKind::host;
  std::string name;
  std::array<std::uint8_t, 16> uuid{};  ///< All zero on the host back end.
  std::uint64_t pool_bytes = 0;         ///< The size of the shared mapping.

  /// As nvidia-smi prints it.
  std::string uuid_text() const;
};

/// What the handshake tells a client.
struct DaemonInfo {
  DeviceInfo device;
  BrickFormat brick;
  std::uint64_t quota_bytes = 0;  ///< How much of the pool one client may lease.
  std::string cache_folder{};     ///< Its --cache-dir.
};

/// What an eviction freed.
struct Evicted {
  std::uint64_t gpu_bytes = 0;
  std::uint64_t host_bytes = 0;
  std::uint64_t held_bricks =
      0;  ///< Those that stay in their slots, because they are leased or on their way.
};

/// Every brick that is all zero is served from here.
inline constexpr std::uint64_t kZeroSlotOffset = 0;

}  // namespace brickcache
