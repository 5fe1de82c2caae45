#pragma once

#include <string>
#include <vector>

namespace brickcache {

/// The paths of a folder's TIFF files, in natural order: 2 before 10. Throws `ambiguous` if their names leave
/// a doubt.
std::vector<std::string> list_slices(const std::string& folder);

}  // namespace brickcache
