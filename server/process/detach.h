#pragma once

#include <functional>

namespace brickcache {

/// Goes on in a child, in a session of its own. The process that called ends with status 0 when the child
/// calls the result, or else with the child's status. It keeps only the standard streams, and no working
/// folder. No thread may have been started.
std::function<void()> detach();

}  // namespace brickcache
