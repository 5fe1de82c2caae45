#include "cache/reader/process.h"

#include <link.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "cache/reader/reader.h"
#include "proto/byte_size.h"
#include "util/os/mapping.h"
#include "util/os/unix_socket.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kMaxWholeStreamBytes = 256 * kMiB;

/// Whatever size a damaged header claims, and whichever library believes it, the machine's memory is safe.
void cap_heap(std::uint64_t decoding_bytes) {
  constexpr std::uint64_t kForHeadersBytes = kGiB;
  std::array<std::uint64_t, 6> pages{};  // The last is the data segment's.
  std::ifstream statm("/proc/self/statm");
  for (std::uint64_t& field : pages) statm >> field;
  rlimit limit{};
  if (!statm || ::getrlimit(RLIMIT_DATA, &limit) != 0) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur,
                                    pages.back() * ::getpagesize() + kForHeadersBytes + 4 * decoding_bytes);
  ::setrlimit(RLIMIT_DATA, &limit);
}

/// The first task would otherwise spend most of its time on page faults.
void map_code_and_heap() {
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* /*none*/) {
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          const std::uintptr_t start =
              round_down(library->dlpi_addr + segment.p_vaddr, static_cast<std::uint64_t>(::getpagesize()));
          void* const address = reinterpret_cast<void*>(start);  // NOLINT(performance-no-int-to-ptr)
          if (segment.p_type == PT_LOAD && segment.p_filesz < 8 * kMiB)
            ::madvise(address, library->dlpi_addr + segment.p_vaddr + segment.p_filesz - start,
                      MADV_POPULATE_READ);
        }
        return 0;
      },
      nullptr);
  std::vector<std::byte> heap(2 * kMiB);
  asm volatile("" : : "r"(heap.data()) : "memory");
}

}  // namespace

bool is_reader_call(int argc, char** argv) {
  return argc == 7 && std::string_view(argv[1]) == kReaderArgument;
}

// The libraries cannot be trusted after a failed allocation, so the reader ends, and another takes over.
int reader_main(char** argv) try {
  std::set_new_handler([] { std::_Exit(kReaderOutOfMemory); });
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A daemon that died before that sent no signal, and may have left a task that hangs. Its socket does not
  // tell: that stays open until its last thread has freed its memory.
  if (::getppid() != std::stoi(argv[5])) return 0;
  ::prctl(PR_SET_NAME, "brick-reader");
  const std::uint64_t decoding_bytes = std::stoull(argv[4]);
  const std::uint64_t own_bytes = decoding_bytes / std::stoull(argv[6]);
  cap_heap(decoding_bytes);
  // When memory runs out, the kernel should end a reader, which costs one job, and not the daemon.
  std::ofstream("/proc/self/oom_score_adj") << 800;
  // Or a reader that is handed a job takes the daemon's core, and the others wait for theirs.
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
  // Chunk buffers come and go at one size: keep them, rather than fault them in each time.
  ::mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
  ::mallopt(M_TRIM_THRESHOLD, static_cast<int>(std::clamp(own_bytes, 4 * kMiB, 64 * kMiB)));
  ::mallopt(M_ARENA_MAX, 1);
  const Mapping arena(Descriptor(kReaderArena), Mapping::Access::write);
  Reader reader(arena.bytes(),
                {.cache = {argv[2], std::stoull(argv[3])},
                 .max_whole_stream_bytes = std::min(decoding_bytes, kMaxWholeStreamBytes),
                 .progress =
                     [&](std::uint64_t bytes_left) {
                       send_all(kReaderSocket, encode_outcome({ReaderOutcome::Unfinished{bytes_left}}));
                     }},
                {decoding_bytes, own_bytes / 2});
  prepare_formats();
  map_code_and_heap();
  send_all(kReaderSocket, encode_outcome({ReaderOutcome::Done()}));
  FrameReader frames;
  Descriptor none;
  for (;;) {
    while (const auto payload = frames.next()) {
      const ReaderTask task = decode_task(*payload);
      const ReaderOutcome outcome = reader.run(task);
      if (!std::holds_alternative<ReaderTask::Adopt>(task.order) &&
          !send_all(kReaderSocket, encode_outcome(outcome)))
        return 0;
    }
    reader.sources().forget_idle();
    constexpr auto kIdleMilliseconds =
        static_cast<int>(std::chrono::milliseconds(OpenSources::kIdleLifetime).count());
    if (pollfd socket{kReaderSocket, POLLIN, 0};
        !reader.sources().empty() && ::poll(&socket, 1, kIdleMilliseconds) == 0) {
      reader.sources().forget_idle();
      ::malloc_trim(0);
    }
    const ssize_t received = receive_some(kReaderSocket, frames.space(), none);
    if (received <= 0) return 0;
    frames.commit(static_cast<std::size_t>(received));
  }
} catch (const std::bad_alloc&) {
  std::_Exit(kReaderOutOfMemory);
}

}  // namespace brickcache
