#include "tools/common/open_level.h"

#include <optional>
#include "tools/common/progress.h"

namespace brickcache {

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
