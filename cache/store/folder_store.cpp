#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "cache/store/byte_streams.h"
#include "cache/store/object_store.h"

namespace brickcache {
namespace {

// Each open looks at every file, up to this many.
constexpr std::size_t kMaxWatchedFiles = 20'000;

/// Such a file is lost, not unwritten.
bool behind_broken_link(std::filesystem::path path) {
  std::error_code absent;
  for (; path.has_relative_path() && !std::filesystem::exists(path, absent); path = path.parent_path()) {
    if (std::filesystem::is_symlink(path, absent)) return true;
  }
  return false;
}

class FolderStore final : public ObjectStore {
 public:
  FolderStore(const std::string& folder, Files& files) : root_(folder + "/"), files_(files) {}

  std::vector<Object> fetch(const std::vector<ObjectRequest>& requests) override {
    std::vector<Object> objects(requests.size());
    for (std::size_t i = 0; i < requests.size(); ++i) {
      try {
        objects[i] = read(requests[i]);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::over_limit) throw;
        if (error.code() != ErrorCode::not_found || behind_broken_link(root_ + requests[i].key))
          objects[i].error = std::make_shared<Error>(ErrorCode::unreadable, error.what());
      }
    }
    return objects;
  }

  bool remote() const override { return false; }
  bool favours_ranges() const override { return true; }

  std::optional<std::string> read_text(const std::string& key) override {
    if (stamp_of_file(root_ + key) == kAbsent) return std::nullopt;
    files_.add_header(root_ + key);
    return read_text_file(root_ + key, kMaxMetadataBytes);
  }

  SharedListing watch(const std::vector<std::string>& prefixes, const AllKeys& all_keys,
                      bool plain) override {
    plain_ = plain;
    const SharedListing listing = files_.earlier_listing ? files_.earlier_listing : list(prefixes, all_keys);
    if (!listing) {
      // Copies may share their metadata files, by links.
      files_.add_text(root_);
      files_.go_lazy(settled_time_ns(), [root = root_](const std::vector<std::string>& names) {
        std::vector<Stamp> stamps(names.size());
        std::ranges::transform(names, stamps.begin(),
                               [&](const std::string& key) { return stamp_of_file(root + key); });
        return stamps;
      });
      return nullptr;
    }
    if (plain) {
      for (const std::string_view key : listing->keys()) {
        files_.add_text(key);
        files_.add_part(std::string(root_).append(key));
      }
    } else {
      files_.add_listing(root_, listing);
    }
    return listing->has_absent() ? nullptr : listing;
  }

  void use(const std::string& key, const Object& object) override {
    if (files_.lazy()) {
      const std::int64_t changed_ns = changed_time_ns(root_, key);
      // Whoever has it mapped may have written since the open, with no trace.
      if (plain_ && may_have_dirty_pages(changed_ns) && expose_mapped_writes(root_ + key) == Writers::some)
        throw Error(ErrorCode::changed, key + " is open for writing: read it when its writer has closed it");
      files_.touch_lazily({key, object.stamp, changed_ns});
    } else {
      files_.touch(root_ + key, object.offset, object.bytes.size());
    }
  }

  std::optional<std::vector<std::string>> folders_in(const std::string& prefix) override {
    std::vector<std::string> names;
    std::error_code unlisted;
    for (std::filesystem::directory_iterator entry(root_ + prefix, unlisted), end; entry != end;
         entry.increment(unlisted)) {
      if (std::error_code broken; entry->is_directory(broken)) names.push_back(entry->path().filename());
    }
    if (unlisted == std::errc::permission_denied) return std::nullopt;
    if (unlisted && unlisted != std::errc::no_such_file_or_directory &&
        unlisted != std::errc::not_a_directory)
      throw Error(ErrorCode::unreadable, "cannot list " + root_ + prefix + ": " + unlisted.message());
    std::ranges::sort(names);
    return names;
  }

  std::optional<std::vector<std::string>> some_keys(const std::string& prefix) override {
    using namespace std::filesystem;
    std::vector<std::string> keys;
    std::error_code unlisted;
    for (recursive_directory_iterator
             entry(root_ + prefix, directory_options::follow_directory_symlink, unlisted),
         end;
         entry != end && keys.size() < kSomeKeys; entry.increment(unlisted)) {
      if (std::error_code broken;
          !entry->is_directory(broken) && !entry->path().filename().string().starts_with('.'))
        keys.push_back(entry->path().string().substr(root_.size()));
    }
    if (unlisted && unlisted != std::errc::no_such_file_or_directory) return std::nullopt;
    return keys;
  }

 private:
  bool seem_present(const std::vector<std::string>& keys) const {
    constexpr std::size_t kSamples = 8;
    for (std::size_t i = 0; i < keys.size(); i += keys.size() / kSamples + 1) {
      if (stamp_of_file(root_ + keys[i]) == kAbsent) return false;
    }
    return !keys.empty();
  }

  /// Null if there are too many files, or some cannot be found.
  SharedListing list(const std::vector<std::string>& prefixes, const AllKeys& all_keys) const {
    // If every chunk is there, no folder need be read. Nested keys have up to several folders for each.
    if (std::vector<std::string> expected =
            all_keys ? all_keys(kMaxWatchedFiles) : std::vector<std::string>();
        seem_present(expected)) {
      const auto listing = std::make_shared<Listing>(root_, std::move(expected));
      if (!listing->has_absent()) return listing;
    }
    bool whole = false;
    std::vector<std::string> keys = Listing::find_keys(root_, prefixes, kMaxWatchedFiles, whole);
    // There, a mapping changes a file without a trace in its times.
    if (!whole && plain_ && lives_in_memory(root_ + (keys.empty() ? "" : keys.back())))
      keys = Listing::find_keys(root_, prefixes, INT64_MAX, whole);
    return whole ? std::make_shared<Listing>(root_, std::move(keys)) : nullptr;
  }

  Object read(const ObjectRequest& request) const {
    const std::string path = root_ + request.key;
    Object object{{}, stamp_of_file(path)};
    // Many are sought that are not there, and an exception costs more than the rest.
    if (object.stamp == kAbsent && ::access(path.c_str(), F_OK) != 0 && errno == ENOENT &&
        !behind_broken_link(path))
      return object;
    const auto file = open_bytes(path);
    object.offset = start_of(request, file->size());
    object.bytes.resize(request.part == ObjectRequest::Part::whole ? file->size() : request.bytes);
    object.size = file->size();
    file->read(object.offset, object.bytes);
    if (object.stamp == kAbsent) object.stamp = kNoStamp;
    return object;
  }

  std::string root_;
  Files& files_;
  bool plain_ = false;
};

}  // namespace

std::shared_ptr<ObjectStore> open_folder_store(const std::string& folder, Files& files) {
  return std::make_shared<FolderStore>(folder, files);
}

}  // namespace brickcache
