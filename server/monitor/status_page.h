#pragma once

#include <string>

namespace brickcache {

/// The same for every daemon: its script fetches the figures from /stats.
std::string status_page();

}  // namespace brickcache
