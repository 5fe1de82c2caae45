// The order of the files in a folder of slices.
#pragma once

#include <string>
#include <vector>

namespace brickcache {

/// The paths of all that is in it and not hidden, in no order.
std::vector<std::string> list_folder(const std::string& folder);

/// The same of its files and of those in all folders below. Throws `over_limit` past 20,000.
std::vector<std::string> list_tree(const std::string& folder);

/// In natural order: 2 before 10. Throws `ambiguous` if their names leave a doubt.
std::vector<std::string> in_slice_order(std::vector<std::string> paths);

/// Throws `ambiguous` unless their names count evenly, so that none can be missing or be of another series.
void require_even_numbers(const std::vector<std::string>& paths);

}  // namespace brickcache
