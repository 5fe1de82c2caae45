#include "tools/bench/scripts.h"

#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_patches_script, BRICKCACHE_BENCH_FOLDER "/patches.py");
BRICKCACHE_EMBED(brickcache_peers_script, BRICKCACHE_BENCH_FOLDER "/peers.py");

namespace brickcache {

const char* const kPatchesScript = brickcache_patches_script;
const char* const kPeersScript = brickcache_peers_script;

}  // namespace brickcache
