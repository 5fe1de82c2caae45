// Keeps a file that crashes or hangs its readers from costing one after another.
//
// A tile that has crashed a reader twice is not read again for a while, so the file's other bricks go on
// being served. A file that loses readers all the same is given a few, and then one every five seconds.
#pragma once

#include <map>
#include <string>

#include "cache/model/read_job.h"
#include "cache/reader/protocol.h"

namespace brickcache {

class Quarantine {
 public:
  /// What a task would touch.
  struct Subject {
    explicit Subject(const ReaderTask& task);

    std::string path;  ///< Fit to be shown.
    std::vector<std::uint64_t> tiles;
  };

  /// The outcome to give the task instead of a reader, if any.
  std::optional<ReaderOutcome> verdict(const Subject& subject, TimePoint now) const;

  void note_loss(const Subject& subject, bool crashed, TimePoint now);

 private:
  struct Suspect {
    TimePoint until;
    bool guilty = false;
  };

  std::map<std::string, TimePoint> debts_;  // When each file's losses will have been paid off.
  std::map<std::uint64_t, Suspect> suspects_;
};

}  // namespace brickcache
