// Where a Zarr's objects are: in a folder, or behind HTTP(S) or S3.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cache/codec/buffer.h"
#include "cache/model/read_job.h"
#include "cache/store/files.h"

namespace brickcache {

struct ObjectRequest {
  enum class Part : std::uint8_t { whole, range, tail, stamp };

  std::string key;
  std::uint64_t bytes = 0;  ///< Exactly so many; or, of a whole object, at most.
  Part part = Part::whole;
  std::uint64_t offset = 0;
};

struct Object {
  Buffer bytes;
  Stamp stamp = kAbsent;  ///< Absent only if the store says that there is no such object.
  std::int64_t changed_ns = 0;
  SharedError error{};
  Stamp validator =
      kAbsent;  ///< If two differ, it has changed. Unlike stamps, two that are equal prove nothing.
  std::uint64_t offset = 0;  ///< Of the bytes, in a file.
  std::uint64_t size = 0;    ///< Of all of that file.
  bool dated_now = false;    ///< By a server, which may have made it for this answer.
  bool forbidden = false;    ///< The error is what some servers say of all that they lack.

  /// Throws its error.
  bool found() const {
    if (error) throw Error(*error);
    return stamp != kAbsent;
  }
};

class ZarrStore {
 public:
  ZarrStore() = default;
  ZarrStore(const ZarrStore&) = delete;
  ZarrStore& operator=(const ZarrStore&) = delete;
  virtual ~ZarrStore() = default;

  virtual std::vector<Object> fetch(const std::vector<ObjectRequest>& requests) = 0;

  /// True if it pays to ask for many objects at once.
  virtual bool remote() const = 0;

  /// Metadata, which is noted in the volume's files. Nothing if it is absent.
  virtual std::optional<std::string> read_text(const std::string& key) = 0;

  /// Call it when no metadata was found. Throws if a server refused to say whether it is there.
  virtual void require_no_refusal() const {}

  /// Notes the chunks under these prefixes in the volume's files, or has it go lazy. Null unless all
  /// that exist are listed. Chunks are `plain` if they could be edited in place. `all_keys` gives those
  /// that there can be, or none if they are more than so many, or not certain.
  using AllKeys = std::function<std::vector<std::string>(std::size_t most)>;
  virtual SharedListing watch(const std::vector<std::string>& prefixes, const AllKeys& all_keys,
                              bool plain) = 0;

  /// Call it for each object whose bytes, or absence, a read uses.
  virtual void use(const std::string& key, const Object& object) = 0;

  /// The arrays and multiscale images below the root, as far as they can be listed.
  virtual std::vector<std::string> nodes() = 0;
};

inline constexpr std::uint64_t kMaxZarrMetadataBytes = 16 << 20;

std::shared_ptr<ZarrStore> open_folder_store(const std::string& folder, Files& files);
std::shared_ptr<ZarrStore> open_http_store(const std::string& url, const Caller& caller, Files& files);

}  // namespace brickcache
