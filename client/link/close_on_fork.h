#pragma once

#include <vector>

#include "util/handle.h"
#include "util/os/descriptor.h"

namespace brickcache {

/// While the result lives, a forked child finds these closed.
Handle<void*> close_on_fork(std::vector<Descriptor*> descriptors);

}  // namespace brickcache
