#pragma once

#include <string>
#include <vector>

namespace brickcache {

/// The paths of a folder's TIFF files, in natural order: 2 before 10. Throws `ambiguous` if their names leave
/// a doubt.
std::vector<std::string> list_slices(const std::string& folder);

/// Throws `ambiguous` unless their names count evenly, so that none can be missing or be of another series.
void require_even_numbers(const std::vector<std::string>& paths);

}  // namespace brickcache
