// Leases all bricks of a volume in bulk from two daemons, and fails unless they agree in every voxel, zero,
// range and error. It prints how many bricks were zero, and how many failed.
#include <fmt/format.h>

#include "client/brickcache.h"
#include "tools/common/open_level.h"

namespace brickcache {
namespace {

struct Seen {
  std::vector<std::byte> voxels;
  bool zero = false;
  ValueRange range;
  std::string error;

  friend bool operator==(const Seen&, const Seen&) = default;
};

std::vector<Seen> bricks_from(const std::string& socket, const VolumeSpec& spec) {
  const Volume volume = Client(socket).open(spec);
  const std::vector<BrickRequest> requests = requests_for(volume.bricks());
  std::vector<Seen> bricks(requests.size());
  for (Batch batch = volume.acquire_async(requests, {.bulk = true}); !batch.done();) {
    for (const BrickResult& result : batch.wait()) {
      Seen& brick =
          bricks[result.index] = {{}, result.zero, result.range, result.error ? result.error->what() : ""};
      if (result.error) continue;
      brick.voxels.resize(result.lease.bytes());
      result.lease.copy_to_host(brick.voxels);
    }
  }
  return bricks;
}

}  // namespace
}  // namespace brickcache

int main(int argc, char** argv) try {
  using namespace brickcache;
  if (argc != 5) throw std::invalid_argument("usage: compare_daemons SOCKET SOCKET PATH CHANNEL");
  VolumeSpec spec{argv[3]};
  spec.channel = static_cast<decltype(spec.channel)>(std::stoi(argv[4]));
  const std::vector<Seen> first = bricks_from(argv[1], spec);
  const std::vector<Seen> second = bricks_from(argv[2], spec);
  if (const auto [one, other] = std::ranges::mismatch(first, second); one != first.end()) {
    throw std::runtime_error(
        fmt::format("brick {} differs: voxels {}, {} to {} against {} to {}, '{}' against '{}'",
                    one - first.begin(), one->voxels != other->voxels, one->range.lo, one->range.hi,
                    other->range.lo, other->range.hi, one->error, other->error));
  }
  fmt::print("{} {}\n", std::ranges::count(first, true, &Seen::zero),
             std::ranges::count_if(first, [](const Seen& brick) { return !brick.error.empty(); }));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
