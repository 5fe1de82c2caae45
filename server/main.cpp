#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>

#include "cache/source/reader.h"
#include "proto/byte_size.h"
#include "server/listener.h"
#include "server/machine.h"
#include "server/options.h"
#include "server/socket_file.h"

namespace brickcache {
namespace {

std::unique_ptr<Device> choose_device(const DaemonOptions& options) {
  if (options.backend == BackendKind::host) return open_host_device();
  if (options.backend == BackendKind::cuda) return open_cuda_device(options.gpu_ordinal);
  try {
    auto gpu = open_cuda_device(0);
    spdlog::info("using the cuda back end: a GPU was found");
    return gpu;
  } catch (const Error& error) {
    spdlog::info("using the host back end: {}", error.what());
    return open_host_device();
  }
}

Budgets choose_budgets(const DaemonOptions& options, const Device& device) {
  const HostMemory memory = host_memory();
  const bool on_gpu = device.kind() == BackendKind::cuda;
  const Budgets budgets{options.gpu_bytes.value_or(
                            round_down(on_gpu ? device.free_bytes() / 2 : memory.available_bytes / 8, kMiB)),
                        options.host_bytes.value_or(round_down(memory.available_bytes / 4, kMiB)),
                        options.quota_bytes,
                        usable_cores(),
                        device.page_bytes(),
                        device.unpacks()};
  if (on_gpu && budgets.gpu_bytes > device.free_bytes()) {
    throw Error(ErrorCode::over_limit,
                fmt::format("--gpu-memory is {}, but the GPU has {} free", size_text(budgets.gpu_bytes),
                            size_text(device.free_bytes())));
  }
  // Shared memory is taken as it is touched, so such a daemon would start well and be killed later.
  if (const std::uint64_t bytes = budgets.host_bytes + (on_gpu ? 0 : budgets.gpu_bytes);
      bytes > memory.limit_bytes) {
    throw Error(ErrorCode::over_limit,
                fmt::format("{} {}, but this process may use {} of host memory",
                            on_gpu ? "--host-memory is" : "--host-memory and --gpu-memory come to",
                            size_text(bytes), size_text(memory.limit_bytes)));
  }
  return budgets;
}

void serve(const DaemonOptions& options) {
  boost::asio::io_context io(1);
  boost::asio::signal_set stop(io, SIGTERM, SIGINT);
  stop.async_wait([&](boost::system::error_code /*cancelled*/, int /*signal*/) { io.stop(); });

  const SocketFile socket(options.socket);
  const std::unique_ptr<Device> device = choose_device(options);
  const MemoryPlan plan = plan_memory(options.brick, choose_budgets(options, *device));
  Engine engine(io, *device, plan, {options.read_timeout, options.cache_folder, options.cache_bytes});
  if (options.http) {
    spdlog::info("metrics are at http://{}/metrics",
                 serve_http(io, *options.http, [&] { return engine.snapshot(); }));
  }
  Listener listener(io, socket.listen(), engine);
  spdlog::info("{} of slots in {}, {} for blocks and reading, bricks of {} with ghost {}",
               size_text(plan.budgets.gpu_bytes), engine.info().device.name,
               size_text(plan.budgets.host_bytes), plan.brick.size, plan.brick.ghost);
  spdlog::info("ready at {}", options.socket);
  io.run();
  spdlog::info("stopping");
}

}  // namespace
}  // namespace brickcache

int main(int argc, char** argv) try {
  using namespace brickcache;
  if (argc == 3 && std::string_view(argv[1]) == kReaderArgument) return reader_main(argv[2]);
  spdlog::set_default_logger(spdlog::stderr_color_mt("brickcached"));
  spdlog::set_pattern("%Y-%m-%d %T %^%l%$: %v");
  std::signal(SIGPIPE, SIG_IGN);
  const auto options = parse_options(argc, argv);
  if (const int* status = std::get_if<int>(&options)) return *status;
  serve(std::get<DaemonOptions>(options));
  return 0;
} catch (const std::exception& error) {
  spdlog::error("{}", error.what());
  return EXIT_FAILURE;
}
