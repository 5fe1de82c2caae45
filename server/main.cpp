#include <spdlog/sinks/dup_filter_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>

#include "cache/reader/process.h"
#include "proto/byte_size.h"
#include "server/listener.h"
#include "server/process/affinity.h"
#include "server/process/detach.h"
#include "server/process/machine.h"
#include "server/process/memory_reserve.h"
#include "server/process/socket_file.h"
#include "server/settings/options.h"
#include "util/command_line.h"
#include "util/os/thread_team.h"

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

std::string device_name(const DaemonOptions& options) try {
  return options.backend == BackendKind::host ? "host"
                                              : describe_cuda_device(options.gpu_ordinal).uuid_text();
} catch (const Error&) {
  if (options.backend) throw;
  return "host";
}

Budgets choose_budgets(const DaemonOptions& options, const Device& device) {
  const HostMemory memory = host_memory();
  const bool on_gpu = device.kind() == BackendKind::cuda;
  const std::uint64_t for_slots = on_gpu ? device.free_bytes() : memory.available_bytes;
  const auto usual = [&](std::uint64_t bytes, std::uint64_t modest_bytes) {
    return Budget{round_down(options.modest ? modest_bytes : bytes, kMiB)};
  };
  const std::uint64_t usual_slots = for_slots / (on_gpu ? 2 : 8);
  const std::uint64_t usual_blocks = memory.available_bytes / 4;
  const std::uint64_t gpu_bytes =
      options.gpu_memory.value_or(usual(usual_slots, std::min(usual_slots / 4, 8 * kGiB))).of(for_slots);
  const Budgets budgets{
      gpu_bytes,
      options.host_memory.value_or(usual(usual_blocks, std::min(usual_blocks / 2, 16 * kGiB)))
          .of(memory.available_bytes),
      options.quota ? std::optional(options.quota->of(gpu_bytes)) : std::nullopt,
      std::min(options.max_readers, options.follow_clients ? permitted_cores() : usable_cores()),
      device.page_bytes(),
      on_gpu,
      options.decode_memory ? std::optional(options.decode_memory->of(gpu_bytes)) : std::nullopt};
  if (on_gpu && budgets.gpu_bytes > device.free_bytes()) {
    throw Error(
        ErrorCode::over_limit,
        fmt::format(
            "--gpu-memory is {}, but the GPU has {} free: lower it, or see in nvidia-smi what has the rest",
            size_text(budgets.gpu_bytes), size_text(device.free_bytes())));
  }
  // Shared memory is taken as it is touched, so such a daemon would start well and be killed later.
  if (const std::uint64_t bytes = budgets.host_bytes + (on_gpu ? 0 : budgets.gpu_bytes);
      bytes > memory.limit_bytes) {
    throw Error(ErrorCode::bad_request,
                fmt::format("{} {}, but this process may use {} of host memory",
                            on_gpu ? "--host-memory is" : "--host-memory and --gpu-memory come to",
                            size_text(bytes), size_text(memory.limit_bytes)));
  }
  return budgets;
}

MemoryPlan plan_for(const DaemonOptions& options, const Device& device) {
  const Budgets budgets = choose_budgets(options, device);
  try {
    return plan_memory(options.brick, budgets);
  } catch (const Error& error) {
    // A default or a share may be larger at the next try; a size will not.
    const bool set = std::ranges::any_of(
        std::array{options.gpu_memory, options.host_memory, options.quota, options.decode_memory},
        [](const std::optional<Budget>& budget) { return budget && budget->bytes > 0; });
    throw Error(set ? ErrorCode::bad_request : error.code(), error.what());
  }
}

/// Each client and reader takes a descriptor, and the usual soft limit is low only for the sake of select().
void allow_all_descriptors() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

void start_logging() {
  const auto sink = std::make_shared<spdlog::sinks::dup_filter_sink_mt>(std::chrono::seconds(10));
  sink->add_sink(std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("brickcached", sink));
  spdlog::set_pattern("%Y-%m-%d %T %^%l%$: %v");
}

void serve(const DaemonOptions& options) {
  if (!options.config.empty()) spdlog::info("settings are from {:?} and the command line", options.config);
  const std::function<void()> tell_starter = options.detach ? detach() : [] {};
  Descriptor activated = activated_socket();
  allow_all_descriptors();
  hold_memory_reserve();
  boost::asio::io_context io(1);
  boost::asio::signal_set stop(io, SIGTERM, SIGINT);
  stop.async_wait([&](boost::system::error_code /*cancelled*/, int /*signal*/) { io.stop(); });

  std::optional<SocketFile> socket;
  if (!activated) socket.emplace(options.socket);
  const std::unique_ptr<Device> device = choose_device(options);
  const MemoryPlan plan = plan_for(options, *device);
  Engine engine(io, *device, plan,
                {options.read_timeout, {options.cache_folder, options.cache_bytes}, options.follow_clients});
  std::optional<HttpEndpoint> http;
  if (options.http.address) {
    http.emplace(*options.http.address, options.http, io, std::bind_front(&Engine::snapshot, &engine));
    spdlog::info("the status page is at {0}, and metrics at {0}metrics", http->url());
  }
  Listener listener(io, socket ? socket->listen() : std::move(activated), engine);
  spdlog::info("{} of slots in {}, {} for blocks and reading, bricks of {} with ghost {}",
               size_text(plan.budgets.gpu_bytes), engine.info().device.name,
               size_text(plan.budgets.host_bytes), plan.brick.size, plan.brick.ghost);
  spdlog::info("ready at {}", socket ? options.socket : "the socket that systemd passed");
  ::sd_notify(0, "READY=1");
  tell_starter();
  listener.stop_when_idle_for(options.idle_time);
  io.run();
  ::sd_notify(0, "STOPPING=1");
  spdlog::info("stopping");
}

}  // namespace
}  // namespace brickcache

int main(int argc, char** argv) try {
  using namespace brickcache;
  if (is_reader_call(argc, argv)) return reader_main(argv);
  start_logging();
  std::signal(SIGPIPE, SIG_IGN);
  const auto options = parse_options(argc, argv);
  if (const int* status = std::get_if<int>(&options)) return *status;
  const auto& chosen = std::get<DaemonOptions>(options);
  chosen.print_device ? fmt::print("{}\n", device_name(chosen)) : serve(chosen);
  return 0;
} catch (const brickcache::Error& error) {
  spdlog::error("{}", error.what());
  return error.code() == brickcache::ErrorCode::bad_request ? brickcache::kExitWrongCall : EXIT_FAILURE;
} catch (const std::exception& error) {
  spdlog::error("{}", error.what());
  return EXIT_FAILURE;
}
