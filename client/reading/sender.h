// Puts voxels into a client's own GPU memory: from the slots if they are there, and else from tiles and
// blocks.
#pragma once

#include "client/link/daemon_link.h"
#include "client/reading/host_arena.h"
#include "client/reading/passes.h"

namespace brickcache {

/// Leases those of the bricks that are resident.
using LookUp = std::function<Batch(std::span<const BrickRequest>)>;

/// With no `look_up` it passes over the slots, and needs no quota.
void send_pass(DaemonLink& link, HostArena::Source source, const LevelInfo& level, const Pass& pass,
               const LookUp& look_up, std::byte* out, CudaStream stream);

}  // namespace brickcache
