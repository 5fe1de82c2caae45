// A client for gpu_test.cu to run several of. It goes through test volumes twice, in a random order, and
// checks each brick with a kernel when it is granted and again before it is released. The nth file has
// seed n. It prints the voxels checked, and those that were wrong.
//   checking_client SOCKET ORDER_SEED FILE...
#include <algorithm>
#include <cstdio>
#include <deque>
#include <random>

#include "tests/support/check_kernel.cuh"

using namespace brickcache;

int main(int argc, char** argv) try {
  const Client client(argv[1]);
  std::mt19937 random(std::stoul(argv[2]));
  std::vector<Volume> volumes;
  std::vector<std::pair<std::size_t, BrickBox>> parts;
  for (int i = 3; i < argc; ++i) {
    const BrickBox bricks = volumes.emplace_back(client.open({argv[i]})).bricks();
    const Grid<struct PartUnit, BrickUnit> grid{BrickCoord::all(4)};
    grid.cells_touching(bricks).for_each(
        [&](auto at) { parts.insert(parts.end(), 2, {volumes.size() - 1, grid.cell(at) & bricks}); });
  }
  std::ranges::shuffle(parts, random);

  const test::GpuChecker checker;
  std::deque<std::pair<std::size_t, Lease>> held;
  std::uint64_t held_bytes = 0;
  const auto release_down_to = [&](std::uint64_t bytes) {
    for (; held_bytes > bytes; held.pop_front()) {
      auto& [volume, lease] = held.front();
      held_bytes -= lease.bytes();
      checker.enqueue(lease, volumes[volume].info(), volume);
      lease.release(checker.stream());
    }
  };
  for (const auto& [volume, bricks] : parts) {
    for (Batch batch = volumes[volume].acquire_async(requests_for(bricks), {random() % 2 == 0});
         !batch.done();) {
      for (BrickResult& result : batch.wait()) {
        if (result.error) throw Error(*result.error);
        checker.enqueue(result.lease, volumes[volume].info(), volume);
        held_bytes += result.lease.bytes();
        held.emplace_back(volume, std::move(result.lease));
        // Held long enough for many other slots to change hands.
        release_down_to(client.daemon().quota_bytes / 2);
      }
    }
  }
  release_down_to(0);
  const test::CheckTotals totals = checker.totals();
  std::printf("%llu %llu\n", totals.checked, totals.wrong);
} catch (const std::exception& error) {
  std::printf("%s\n", error.what());
  return 1;
}
