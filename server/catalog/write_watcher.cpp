#include "server/catalog/write_watcher.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace brickcache {

struct WriteWatcher::File : std::enable_shared_from_this<File> {
  File(WriteWatcher& owner, int watch_number) : watcher(owner), number(watch_number) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    ::inotify_rm_watch(watcher.events_.get(), number);
    watcher.files_.erase(number);
  }

  WriteWatcher& watcher;
  int number;
  std::uint64_t last_event = 0;
};

std::shared_ptr<WriteWatcher::Watch> WriteWatcher::watch(const std::vector<std::string>& paths) {
  if (!events_) events_ = Descriptor(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  take_events();
  auto watch = std::make_shared<Watch>();
  watch->watcher_ = shared_from_this();
  watch->events_seen_ = events_seen_;
  for (const std::string& path : paths) {
    const int number = ::inotify_add_watch(events_.get(), path.c_str(), IN_CLOSE_WRITE);
    if (number < 0) return nullptr;
    File*& known = files_[number];
    watch->files_.push_back(known != nullptr ? known->shared_from_this()
                                             : std::make_shared<File>(*this, number));
    known = watch->files_.back().get();
  }
  return watch;
}

void WriteWatcher::take_events() {
  std::array<char, 4096> buffer{};
  for (ssize_t bytes = 0; (bytes = ::read(events_.get(), buffer.data(), buffer.size())) > 0;) {
    inotify_event event{};
    for (std::size_t at = 0; std::cmp_less(at, bytes); at += sizeof event + event.len) {
      std::memcpy(&event, &buffer[at], sizeof event);
      ++events_seen_;
      if (const auto found = files_.find(event.wd); found != files_.end())
        found->second->last_event = events_seen_;
      if ((event.mask & IN_Q_OVERFLOW) == 0) continue;
      for (const auto& [number, file] : files_) file->last_event = events_seen_;
    }
  }
}

bool WriteWatcher::Watch::saw_writer() {
  watcher_->take_events();
  const std::uint64_t before = std::exchange(events_seen_, watcher_->events_seen_);
  if (before != events_seen_ && !saw_writer_)
    saw_writer_ = std::ranges::any_of(files_, [&](const auto& file) { return file->last_event > before; });
  return saw_writer_;
}

}  // namespace brickcache
