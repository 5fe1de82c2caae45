#include "tools/common/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <utility>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

constexpr std::size_t kBarColumns = 16;
constexpr double kRedrawSeconds = 0.1;

std::string duration_text(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(std::min(seconds, 1e9)));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

}  // namespace

std::string progress_line(std::uint64_t done_bytes, std::uint64_t total_bytes, std::uint64_t moved_bytes,
                          double seconds) {
  const double share = static_cast<double>(done_bytes) / static_cast<double>(total_bytes);
  const std::string bar(static_cast<std::size_t>(share * kBarColumns), '#');
  std::string line = fmt::format("[{:<{}}] {:3}%  {} of {}", bar, kBarColumns, static_cast<int>(100 * share),
                                 size_text(done_bytes), size_text(total_bytes));
  if (done_bytes > 0) {
    line += fmt::format("  {}/s  {} left",
                        size_text(static_cast<std::uint64_t>(static_cast<double>(moved_bytes) / seconds)),
                        duration_text(seconds * (1 - share) / share));
  }
  return line;
}

Progress::Progress(std::uint64_t total_bytes, const char* label)
    : total_bytes_(total_bytes), terminal_(::isatty(STDERR_FILENO) != 0), label_(label) {}

Progress::~Progress() {
  clear();
}

void Progress::add(std::uint64_t bytes, bool zero) {
  done_bytes_ += bytes;
  moved_bytes_ += zero ? 0 : bytes;
}

void Progress::draw() {
  if (!terminal_ || seconds() < drawn_at_seconds_ + kRedrawSeconds) return;
  drawn_at_seconds_ = seconds();
  // With wrapping off, a narrow terminal cuts the line instead of scrolling.
  fmt::print(stderr, "\r\x1b[?7l{}{}\x1b[K\x1b[?7h", label_,
             progress_line(done_bytes_, total_bytes_, moved_bytes_, drawn_at_seconds_));
}

void Progress::clear() {
  if (std::exchange(drawn_at_seconds_, 0) > 0) std::fputs("\r\x1b[K", stderr);
}

}  // namespace brickcache
