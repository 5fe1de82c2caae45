// Takes the place of the files that need the CUDA toolkit, where there is none.
#include "tools/bench/baseline.h"
#include "tools/bench/bench.h"

namespace brickcache {
namespace {

[[noreturn]] void no_toolkit() {
  throw Error(ErrorCode::device, "this brickcache was built without the CUDA toolkit");
}

}  // namespace

std::unique_ptr<Baseline> make_cuda_baseline(const BaselineLayout& /*layout*/, const DeviceInfo& /*device*/) {
  no_toolkit();
}

void bench_latency(const BenchCall& /*call*/, Report& /*report*/) {
  no_toolkit();
}

void bench_flight(const BenchCall& /*call*/, Report& /*report*/) {
  no_toolkit();
}

void bench_rendering(const BenchCall& /*call*/, Report& /*report*/) {
  no_toolkit();
}

}  // namespace brickcache
