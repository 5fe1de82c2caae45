// The C interface, but for views.
#include <cmath>
#include <utility>

#include "client/c/calls.h"

// NOLINTBEGIN(readability-identifier-naming,modernize-avoid-c-arrays)
struct brickcache_client {
  brickcache::Client client;
};

struct brickcache_leases {
  std::vector<brickcache::Lease> leases;
};

namespace brickcache::c {
namespace {

static_assert(BRICKCACHE_NO_ROOM + 1 == kErrorCodes && BRICKCACHE_FLOAT64 + 1 == kVoxelTypes.size());

// Not a string, so that noting a failure cannot fail.
thread_local std::array<char, kMaxErrorBytes + 1> last_error{};

brickcache_status note(brickcache_status status, std::string_view message) {
  last_error[message.copy(last_error.data(), kMaxErrorBytes)] = '\0';
  return status;
}

std::string text_of(const char* text) {
  return text != nullptr ? text : "";
}

template <class Unit>
std::vector<Coord<Unit>> triples(const std::int64_t* values, std::size_t count) {
  std::vector<Coord<Unit>> coords(count);
  for (std::size_t i = 0; i < count; ++i)
    coords[i] = {(&given(values))[3 * i], values[3 * i + 1], values[3 * i + 2]};
  return coords;
}

template <class Unit>
void put(Coord<Unit> coord, std::int64_t* triple) {
  for (int i = 0; i < kAxes; ++i) triple[i] = coord[i];
}

void with_patches(const brickcache_volume* volume, int level, const std::int64_t* corners, std::size_t count,
                  const std::int64_t* shape, const std::function<void(const Patches&)>& use) {
  use({triples<VoxelUnit>(corners, count), triples<VoxelUnit>(shape, 1)[0], VoxelCoord::all(1),
       checked_level(given(volume).volume, level)});
}

}  // namespace

brickcache_status attempt(const std::function<void()>& call) noexcept {
  try {
    call();
    return BRICKCACHE_OK;
  } catch (const Error& error) {
    return note(static_cast<brickcache_status>(error.code()), error.what());
  } catch (const std::exception& error) {
    return note(BRICKCACHE_SYSTEM, error.what());
  }
}

std::uint16_t checked_level(const Volume& volume, int level) {
  if (!std::in_range<std::uint16_t>(level))
    throw Error(ErrorCode::bad_request, "there is no level " + std::to_string(level));
  volume.bricks(static_cast<std::uint16_t>(level));
  return static_cast<std::uint16_t>(level);
}

std::vector<BrickRequest> requests_at(const std::int64_t* at, std::size_t count, std::uint16_t level) {
  std::vector<BrickRequest> requests;
  requests.reserve(count);
  for (const BrickCoord brick : triples<BrickUnit>(at, count)) requests.push_back({brick, level});
  return requests;
}

}  // namespace brickcache::c

namespace bc = brickcache;
using bc::c::attempt;
using bc::c::given;

const char* brickcache_version() {
  return BRICKCACHE_VERSION;
}

int brickcache_api_minor() {
  return BRICKCACHE_API_MINOR;
}

const char* brickcache_status_name(brickcache_status status) {
  return status == BRICKCACHE_OK
             ? "ok"
             : name_of(static_cast<bc::ErrorCode>(status))
                   .data();  // NOLINT(bugprone-suspicious-stringview-data-usage): they are literals.
}

const char* brickcache_last_error() {
  return bc::c::last_error.data();
}

brickcache_status brickcache_connect(const char* socket, brickcache_client** client) {
  return attempt([&] {
    given(client) = nullptr;
    *client = new brickcache_client{bc::Client(bc::c::text_of(socket))};
  });
}

void brickcache_disconnect(brickcache_client* client) {
  delete client;
}

brickcache_status brickcache_describe_daemon(const brickcache_client* client, brickcache_daemon_info* info) {
  return attempt([&] {
    const bc::DaemonInfo& daemon = given(client).client.daemon();
    given(info) = {daemon.device.backend == bc::BackendKind::cuda,
                   {},
                   daemon.brick.size,
                   daemon.brick.ghost,
                   daemon.quota_bytes};
    std::ranges::copy(daemon.device.uuid, info->device_uuid);
  });
}

static brickcache_status open_volume(const brickcache_client* client, const char* path,
                                     const brickcache_open_options* options, bool close_gaps,
                                     brickcache_volume** volume) {
  return attempt([&] {
    using bc::c::text_of;
    given(volume) = nullptr;
    const brickcache_open_options chosen = options != nullptr ? *options : brickcache_open_options{};
    bc::VolumeSpec spec{&given(path), text_of(chosen.array), text_of(chosen.axes),
                        chosen.time,  chosen.channel,        chosen.labels != 0};
    if (chosen.raw_axes > 0) spec.shape.assign(&given(chosen.raw_shape), chosen.raw_shape + chosen.raw_axes);
    spec.dtype = text_of(chosen.raw_dtype);
    if (chosen.raw_offset > 0) spec.offset = chosen.raw_offset;
    spec.close_gaps = close_gaps;
    const bc::Client& connection = given(client).client;
    *volume = new brickcache_volume{connection.open(spec),
                                    connection.daemon().device.backend == bc::BackendKind::cuda};
  });
}

brickcache_status brickcache_open(const brickcache_client* client, const char* path,
                                  const brickcache_open_options* options, brickcache_volume** volume) {
  return open_volume(client, path, options, false, volume);
}

brickcache_status brickcache_open_closing_gaps(const brickcache_client* client, const char* path,
                                               const brickcache_open_options* options,
                                               brickcache_volume** volume) {
  return open_volume(client, path, options, true, volume);
}

void brickcache_close(brickcache_volume* volume) {
  delete volume;
}

brickcache_status brickcache_describe_volume(const brickcache_volume* volume, brickcache_volume_info* info) {
  return attempt([&] {
    const bc::VolumeInfo& known = given(volume).volume.info();
    const auto [z, y, x] = known.spacing.value_or(std::array<double, bc::kAxes>{NAN, NAN, NAN});
    given(info) = {static_cast<brickcache_type>(known.type),
                   width_of(known.type),
                   static_cast<int>(known.levels.size()),
                   known.time_points,
                   known.channels,
                   {z, y, x},
                   known.spacing_unit.c_str(),
                   known.value_scale,
                   known.value_offset};
  });
}

brickcache_status brickcache_describe_level(const brickcache_volume* volume, int level,
                                            brickcache_level_info* info) {
  return attempt([&] {
    const std::uint16_t index = bc::c::checked_level(given(volume).volume, level);
    const bc::LevelInfo& known = volume->volume.info().levels[index];
    given(info).quota_bricks = known.quota_bricks;
    bc::c::put(known.shape, info->shape);
    bc::c::put(volume->volume.bricks(index).hi, info->bricks);
    std::ranges::copy(known.scale, info->scale);
    std::ranges::copy(known.offset, info->offset);
  });
}

brickcache_status brickcache_read(const brickcache_volume* volume, int level, const int64_t* corners,
                                  size_t count, const int64_t shape[3], void* out, size_t bytes) {
  return attempt([&] {
    bc::c::with_patches(volume, level, corners, count, shape, [&](const bc::Patches& patches) {
      volume->volume.read(patches, {bytes > 0 ? &given(static_cast<std::byte*>(out)) : nullptr, bytes});
    });
  });
}

brickcache_status brickcache_read_to_device(const brickcache_volume* volume, int level,
                                            const int64_t* corners, size_t count, const int64_t shape[3],
                                            void* out, size_t bytes, brickcache_stream stream) {
  return attempt([&] {
    if (bytes > 0) given(static_cast<std::byte*>(out));
    bc::c::with_patches(volume, level, corners, count, shape, [&](const bc::Patches& patches) {
      volume->volume.read_to_device(patches, out, bytes, stream);
    });
  });
}

brickcache_status brickcache_acquire(const brickcache_volume* volume, int level, const int64_t* at,
                                     size_t count, uint32_t timeout_ms, brickcache_leases** leases) {
  return attempt([&] {
    given(leases) = nullptr;
    const auto requests = bc::c::requests_at(at, count, bc::c::checked_level(given(volume).volume, level));
    *leases = new brickcache_leases{
        volume->volume.acquire(requests, {.timeout = std::chrono::milliseconds(timeout_ms)})};
  });
}

brickcache_status brickcache_get_brick(const brickcache_leases* leases, size_t index,
                                       brickcache_brick* brick) {
  return attempt([&] {
    if (index >= given(leases).leases.size())
      throw bc::Error(bc::ErrorCode::bad_request,
                      "there is no brick " + std::to_string(index) + " among these leases");
    const bc::Lease& lease = leases->leases[index];
    given(brick) = {lease.data(), {}, lease.zero()};
    bc::c::put(lease.extent().lo, brick->origin);
  });
}

void brickcache_release(brickcache_leases* leases) {
  if (leases != nullptr) release_all(leases->leases);
  delete leases;
}

brickcache_status brickcache_release_after(brickcache_leases* leases, brickcache_stream stream) {
  const std::unique_ptr<brickcache_leases> owned(leases);
  return attempt([&] {
    if (owned) release_all(owned->leases, stream);
  });
}
// NOLINTEND(readability-identifier-naming,modernize-avoid-c-arrays)
