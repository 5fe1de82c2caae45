// libhdf5 with owned ids, exceptions and the built-in filters.
#pragma once

#include <hdf5.h>

#include <string>
#include <vector>

#include "cache/source/axes.h"
#include "util/handle.h"

namespace brickcache {

using Hdf5Id = Handle<hid_t>;

/// Turns file locking and error printing off, and registers the built-in filters.
void start_hdf5();

/// Where libhdf5 looks first for a file that `parent` names. One that was moved with it is found beside it.
std::string hdf5_linked_path(const std::string& parent, const std::string& name);

/// The innermost entry of the error stack, which is the one that names the cause.
std::string hdf5_cause();

/// Throws `unreadable` with "cannot `action`: the cause" if `status` is negative.
void hdf5_check(std::int64_t status, const char* action);
Hdf5Id hdf5_own(hid_t id, const char* action);

inline std::vector<hsize_t> to_hdf5(const StoredIndex& index) {
  return {index.begin(), index.end()};
}

StoredIndex hdf5_shape(hid_t dataset);

/// Throws `unreadable` for a number type whose bits do not fit its bytes. libhdf5 would convert such a number
/// from whatever lies beside it in memory.
void hdf5_check_bits(hid_t type);

}  // namespace brickcache
