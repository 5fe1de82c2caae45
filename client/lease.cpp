#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "client/brickcache.h"
#include "client/link/daemon_link.h"

namespace brickcache {

Lease::Lease(Lease&& other) noexcept {
  *this = std::move(other);
}

Lease& Lease::operator=(Lease&& other) noexcept {
  if (this == &other) return *this;
  release();
  link_ = std::move(other.link_);
  id_ = other.id_;
  offset_ = other.offset_;
  bytes_ = other.bytes_;
  extent_ = other.extent_;
  pointer_taken_ = other.pointer_taken_;
  return *this;
}

DaemonLink& Lease::link() const {
  if (!link_)
    throw Error(ErrorCode::bad_request, "the lease is empty: it was released, moved or never granted");
  return *link_;
}

const void* Lease::data() const {
  const void* address = link().pool().address(offset_);
  std::atomic_ref(pointer_taken_).store(true, std::memory_order_relaxed);
  return address;
}

void Lease::copy_to_host(std::span<std::byte> out) const {
  if (link(); out.size() != bytes_) {
    throw Error(ErrorCode::bad_request,
                fmt::format("the brick has {} bytes, but the buffer {}", bytes_, out.size()));
  }
  if (zero()) {
    std::ranges::fill(out, std::byte{0});
  } else {
    const PoolView& pool = link().pool();
    pool.copy_to_host(pool.address(offset_), out);
  }
}

void Lease::release(CudaStream stream) {
  release_all({this, 1}, stream);
}

void Lease::release() noexcept {
  if (link_) release_all({this, 1});
}

/// Calls `give_back(link, ids, whether a kernel may be reading them)` for each connection's leases, and
/// empties them unless it throws.
template <class GiveBack>
void Lease::release_by_link(std::span<Lease> leases, GiveBack give_back) {
  for (; !leases.empty(); leases = leases.subspan(1)) {
    const std::shared_ptr<DaemonLink> link = leases.front().link_;
    if (!link) continue;
    ReleaseQueue::Leases ids;
    std::size_t bytes = 0;
    bool pointer_taken = false;
    for (const Lease& lease : leases) {
      if (lease.link_ != link || lease.zero()) continue;
      ids.push_back(lease.id_);
      bytes += lease.bytes_;
      pointer_taken = pointer_taken || lease.pointer_taken_;
    }
    give_back(*link, ids, pointer_taken);
    link->leased_bytes -= static_cast<std::int64_t>(bytes);
    for (Lease& lease : leases) {
      if (lease.link_ == link) lease.link_.reset();
    }
  }
}

void Lease::release_after_all_work() {
  release_by_link({this, 1}, [](DaemonLink& link, const ReleaseQueue::Leases& ids, bool pointer_taken) {
    link.release_after(pointer_taken ? link.pool().fence_all_work() : nullptr, ids);
  });
}

void release_all(std::span<Lease> leases, CudaStream stream) {
  Lease::release_by_link(leases, [&](DaemonLink& link, const ReleaseQueue::Leases& ids, bool pointer_taken) {
    if (pointer_taken) {
      link.release_after(link.pool().fence(stream), ids);
    } else {
      link.release(ids);
    }
  });
}

// NOLINTNEXTLINE(bugprone-exception-escape): with a pointer taken, the pool is mapped already.
void release_all(std::span<Lease> leases) noexcept {
  Lease::release_by_link(leases, [](DaemonLink& link, const ReleaseQueue::Leases& ids, bool pointer_taken) {
    // If the GPU cannot be drained, the slots stay leased until the connection closes.
    if (!pointer_taken || link.pool().drain()) link.release(ids);
  });
}

}  // namespace brickcache
