// The files below a folder and their stamps, as one look found them.
//
// The reader that opens a volume first makes it, and the daemon passes its bytes on to the others. So they do
// not each go through thousands of files again, and an open volume takes them little memory.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cache/store/stamp.h"

namespace brickcache {

class Listing {
 public:
  /// The paths from `root`, which ends in a slash, of the files below these folders of it, but for hidden
  /// ones. Links are followed. It stops at `most_entries`, or at a folder that cannot be read, and clears
  /// `whole`.
  static std::vector<std::string> find_keys(const std::string& root, const std::vector<std::string>& prefixes,
                                            std::size_t most_entries, bool& whole);

  /// Looks at the files, and waits until a write to any of them would show.
  Listing(const std::string& root, std::vector<std::string> keys);

  /// For the members of one archive, which has this stamp.
  Listing(std::vector<std::string> keys, Stamp stamp);
  explicit Listing(std::string bytes) : bytes_(std::move(bytes)) {}

  const std::string& bytes() const { return bytes_; }
  std::size_t size() const;

  /// In the order of their names.
  std::vector<std::string_view> keys() const;
  Stamp stamp(std::string_view wanted) const;

  /// True if one is a link that leads nowhere, or has gone since it was found.
  bool has_absent() const;

 private:
  struct Entry {
    Stamp stamp;
    std::uint64_t key_end;  // In the text after the entries.
  };

  void pack(const std::vector<std::string>& keys, std::vector<Entry> entries);
  Entry entry(std::size_t index) const;
  std::string_view key(std::size_t index) const;

  std::string bytes_;  // The number of files, their entries, and their keys.
};

using SharedListing = std::shared_ptr<const Listing>;

}  // namespace brickcache
