// Hears when a process that had a file open or mapped for writing lets go of it. For a file that lives in
// memory, that may be the only trace of its writes.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "util/os/descriptor.h"

namespace brickcache {

/// It has no thread and wakes nobody: the kernel keeps its events until a watch is asked.
class WriteWatcher : public std::enable_shared_from_this<WriteWatcher> {
  struct File;

 public:
  class Watch {
   public:
    /// True if any of its files has had a writer since the watch began.
    bool saw_writer();

   private:
    friend WriteWatcher;

    std::shared_ptr<WriteWatcher> watcher_;
    std::vector<std::shared_ptr<File>> files_;
    std::uint64_t events_seen_ = 0;
    bool saw_writer_ = false;
  };

  std::size_t watched() const { return files_.size(); }

  /// A folder stands for the files in it. Null if the system refuses.
  std::shared_ptr<Watch> watch(const std::vector<std::string>& paths);

 private:
  void take_events();

  Descriptor events_;
  std::map<int, File*> files_;
  std::uint64_t events_seen_ = 0;
};

}  // namespace brickcache
