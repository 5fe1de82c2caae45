#include "tools/bench/scripts.h"

#include <fstream>

#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_daemons_script, BRICKCACHE_BENCH_FOLDER "/daemons.py");
BRICKCACHE_EMBED(brickcache_everyday_script, BRICKCACHE_BENCH_FOLDER "/everyday.py");
BRICKCACHE_EMBED(brickcache_everyday_files_script, BRICKCACHE_BENCH_FOLDER "/everyday_files.py");
BRICKCACHE_EMBED(brickcache_everyday_readers_script, BRICKCACHE_BENCH_FOLDER "/everyday_readers.py");
BRICKCACHE_EMBED(brickcache_in_core_script, BRICKCACHE_BENCH_FOLDER "/in_core.py");
BRICKCACHE_EMBED(brickcache_patch_loaders_script, BRICKCACHE_BENCH_FOLDER "/patch_loaders.py");
BRICKCACHE_EMBED(brickcache_patches_script, BRICKCACHE_BENCH_FOLDER "/patches.py");
BRICKCACHE_EMBED(brickcache_peers_script, BRICKCACHE_BENCH_FOLDER "/peers.py");
BRICKCACHE_EMBED(brickcache_training_script, BRICKCACHE_BENCH_FOLDER "/training.py");

namespace brickcache {

void write_scripts(const std::filesystem::path& folder) {
  std::ofstream(folder / "daemons.py") << brickcache_daemons_script;
  std::ofstream(folder / "everyday.py") << brickcache_everyday_script;
  std::ofstream(folder / "everyday_files.py") << brickcache_everyday_files_script;
  std::ofstream(folder / "everyday_readers.py") << brickcache_everyday_readers_script;
  std::ofstream(folder / "in_core.py") << brickcache_in_core_script;
  std::ofstream(folder / "patch_loaders.py") << brickcache_patch_loaders_script;
  std::ofstream(folder / "patches.py") << brickcache_patches_script;
  std::ofstream(folder / "peers.py") << brickcache_peers_script;
  std::ofstream(folder / "training.py") << brickcache_training_script;
}

}  // namespace brickcache
