#include <fmt/format.h>

#include "tools/cli/commands.h"

namespace brickcache {

void run_evict(const std::string& socket, const std::string& path, bool gpu_only) {
  const Evicted evicted = Client(socket).evict(path, gpu_only);
  std::error_code absent;
  // A file that has been deleted may still be cached, so this is asked only now.
  if (evicted.gpu_bytes + evicted.host_bytes + evicted.held_bricks == 0 && !path.empty() && !is_url(path) &&
      !std::filesystem::exists(path, absent))
    throw Error(ErrorCode::not_found, "there is no " + path + ", and nothing of that name is cached");
  fmt::print("Evicted {} from the slots and {} from host memory.\n", size_text(evicted.gpu_bytes),
             size_text(evicted.host_bytes));
  if (evicted.held_bricks > 0)
    fmt::print("{} bricks stay, because clients hold them: `brickcache stats` lists the clients.\n",
               evicted.held_bricks);
}

}  // namespace brickcache
