// The base of tests whose daemon has the fault switch.
#pragma once

#include <sys/stat.h>

#include <fstream>

#include "tests/faults/fault_switch.h"
#include "tests/support/bystander.h"
#include "util/handle.h"
#include "util/os/descriptor.h"
#include "util/os/mapping.h"

namespace brickcache::test {

/// Sets a variable of the environment while it lives.
inline Handle<const char*> with_variable(const char* name, const std::string& value) {
  const char* old = std::getenv(name);
  Handle<const char*> restore(
      name, [was_set = old != nullptr, before = std::string(old != nullptr ? old : "")](const char* changed) {
        was_set ? ::setenv(changed, before.c_str(), 1) : ::unsetenv(changed);
      });
  ::setenv(name, value.c_str(), 1);
  return restore;
}

class FaultTest : public DaemonTest {
 protected:
  FaultTest() {
    std::ofstream(folder_ / "faults") << std::string(sizeof(FaultSwitch), '\0');
    switch_ =
        Mapping(Descriptor(::open((folder_ / "faults").c_str(), O_RDWR | O_CLOEXEC)), Mapping::Access::write);
  }

  void start_with_faults(std::vector<std::string> options = {}) {
    const auto preload = with_variable("LD_PRELOAD", sibling_program("../stand-ins/libfaults.so"));
    const auto path = with_variable(kFaultsVariable, folder_ / "faults");
    start(std::move(options));
  }

  FaultSwitch& faults() const { return *reinterpret_cast<FaultSwitch*>(switch_.data()); }

  void set_trap(Trap trap, const std::string& path, std::uint64_t byte = 0) const {
    struct stat status{};
    ASSERT_EQ(::stat(path.c_str(), &status), 0);
    faults().trap_inode = status.st_ino;
    faults().trap_byte = byte;
    faults().trap = trap;
  }

  bool something_hangs() const {
    return eventually([&] { return faults().hanging > 0; });
  }

  void TearDown() override {
    faults().arm(Call::none);
    faults().trap = Trap::none;
    faults().hold_starting_readers = false;
    faults().hold_gpu_copies = false;
    DaemonTest::TearDown();
  }

 private:
  Mapping switch_;
};

/// Whether or not anyone has reaped it.
inline bool has_ended(pid_t process) {
  return contents_of("/proc/" + std::to_string(process) + "/cmdline").empty();
}

/// Gives the socket to another process, and kills that.
inline void kill_as_a_process(int socket, const std::function<void()>& close_ours) {
  ASSERT_EQ(::fcntl(socket, F_SETFD, 0), 0);
  const ChildProcess holder({"/bin/sleep", "600"}, "/dev/null", "/dev/null");
  close_ours();
}

}  // namespace brickcache::test
