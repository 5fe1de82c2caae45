// The Python scripts that the benchmark carries.
#pragma once

namespace brickcache {

extern const char* const kPatchesScript;
extern const char* const kPeersScript;

}  // namespace brickcache
