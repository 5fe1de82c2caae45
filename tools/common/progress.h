// A progress bar on standard error, drawn only if that is a terminal.
#pragma once

#include <cstdint>
#include <string>

#include "tools/common/stopwatch.h"

namespace brickcache {

/// "[#####     ]  50%  1.0 GiB of 2.0 GiB  500.0 MiB/s  2 s left". The rate counts `moved_bytes` only.
std::string progress_line(std::uint64_t done_bytes, std::uint64_t total_bytes, std::uint64_t moved_bytes,
                          double seconds);

class Progress {
 public:
  explicit Progress(std::uint64_t total_bytes, const char* label = "");
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Zero bricks bring the end nearer, but count for nothing in the rate.
  void add(std::uint64_t bytes, bool zero);
  void draw();
  void clear();
  void hide() { terminal_ = false; }

  double seconds() const { return clock_.seconds(); }

 private:
  std::uint64_t total_bytes_;
  std::uint64_t done_bytes_ = 0;
  std::uint64_t moved_bytes_ = 0;
  bool terminal_;
  const char* label_;
  Stopwatch clock_;
  double drawn_at_seconds_ = 0;
};

}  // namespace brickcache
