#include "tools/common/open_level.h"

#include <fmt/format.h>

#include <optional>

#include "client/launch/launcher.h"
#include "tools/common/progress.h"
#include "tools/harness/child_process.h"
#include "util/os/unix_socket.h"

namespace brickcache {

Client connect_or_start(const VolumeCall& call) {
  const auto [client, started] = reach_daemon(
      {.program = sibling_program("brickcached"),
       .socket = resolve_socket_path(call.socket),
       .options = {fmt::format("--idle-exit={}", std::chrono::seconds(call.idle_exit).count())}});
  if (started)
    fmt::print(stderr, "Started a daemon. It ends {} minutes after its last client.\n",
               call.idle_exit.count());
  return client;
}

Volume open_with_progress(const Client& client, const VolumeSpec& spec) {
  std::optional<Progress> bar;
  std::uint64_t before = 0;
  return client.open(spec, [&](std::uint64_t bytes_left) {
    if (!bar) bar.emplace(before = bytes_left, "unpacking ");
    bar->add(before - std::min(before, bytes_left), false);
    bar->draw();
    before = bytes_left;
  });
}

}  // namespace brickcache
