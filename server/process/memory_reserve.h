// Keeps the daemon going when the system refuses it memory.
//
// The policy cannot stop halfway through a step. So a failed allocation gives up a piece of a reserve and is
// tried again, and afterwards the daemon sheds its open requests until it has the reserve back.
#pragma once

namespace brickcache {

/// From now on `new` does not throw. If the whole reserve does not help it, the process ends, saying why.
void hold_memory_reserve();

/// Takes back what was given up. False while much of it is missing. For the daemon's thread.
bool refill_memory_reserve();

}  // namespace brickcache
