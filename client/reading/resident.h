// A short lease on those bricks of a read that are in slots.
#pragma once

#include "client/brickcache.h"
#include "client/link/daemon_link.h"
#include "client/reading/host_arena.h"

namespace brickcache {

class Resident {
 public:
  static wire::Bricks box_of(HostArena::Source source, const BrickBox& bricks);

  /// If the quota is short, it first lets this client's earlier reads end.
  Resident(DaemonLink& link, const wire::LookUpT& wanted, CudaStream stream);
  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;

  /// The slots go back once the work that is then in the stream has finished.
  ~Resident();

  /// In the pool, box by box and x fastest, or `kNotInSlot`.
  std::span<const std::uint64_t> offsets() const { return found_.offsets; }

 private:
  DaemonLink& link_;
  CudaStream stream_;
  wire::FoundT found_;
};

}  // namespace brickcache
