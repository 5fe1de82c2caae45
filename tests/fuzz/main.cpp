// $FUZZ_TARGET chooses what to fuzz. Built without libFuzzer, the program runs the files that it is given,
// and prints what became of each.
#include <fmt/format.h>

#include <cstdlib>
#include <ctime>
#include <map>

#include "cache/reader/process.h"
#include "tests/fuzz/targets.h"
#include "tools/harness/private_daemon.h"

namespace brickcache::fuzz {
namespace {

/// The error's name, or "accepted".
std::string_view try_input(std::string_view input) {
  using Target = void (*)(std::string_view);
  static const Target target = [] {
    const std::map<std::string_view, Target> targets{{"codecs", decode_chunk},
                                                     {"protocol", talk_to_daemon},
                                                     {"replies", decode_reply},
                                                     {"texts", parse_text}};
    const char* name = std::getenv("FUZZ_TARGET");
    return name != nullptr && targets.contains(name) ? targets.at(name) : read_files;
  }();
  try {
    target(input);
    return "accepted";
  } catch (const Error& error) {
    return name_of(error.code());
  } catch (const std::bad_alloc&) {
    return "out_of_memory";
  }
}

}  // namespace

const std::string& scratch_folder() {
  static const TemporaryFolder folder("/dev/shm");
  static const std::string path = folder / ".";
  return path;
}

}  // namespace brickcache::fuzz

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): others
// chose these.

// A reader waits 20 ms for a file that was written just now, which here is every file.
extern "C" int nanosleep(const timespec* /*wanted*/, timespec* /*left*/) {
  return 0;
}

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  using namespace brickcache;
  if (is_reader_call(*count, *words)) std::_Exit(reader_main(*words));
  return 0;
}

#ifdef BRICKCACHE_LIBFUZZER
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  brickcache::fuzz::try_input({data, size});
  return 0;
}
#else
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that is how an input fails.
  LLVMFuzzerInitialize(&argc, &argv);
  for (const char* path : std::span(argv, argc).subspan(1))
    fmt::print("{} {}\n", brickcache::fuzz::try_input(brickcache::contents_of(path)), path);
}
#endif

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
