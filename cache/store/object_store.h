// Where the objects of a Zarr, an N5 or a precomputed volume are: in a folder, in a ZIP archive, or behind
// HTTP(S) or S3.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cache/codec/buffer.h"
#include "cache/model/read_job.h"
#include "cache/store/files.h"

namespace brickcache {

inline constexpr std::uint64_t kMaxMetadataBytes = 16 << 20;
inline constexpr std::size_t kSomeKeys = 64;

struct ObjectRequest {
  enum class Part : std::uint8_t { whole, range, tail, stamp };

  std::string key;
  std::uint64_t bytes = 0;  ///< Exactly so many; or, of a whole object, at most.
  Part part = Part::whole;
  std::uint64_t offset = 0;
};

/// Where the bytes start that are asked for of an object of this size. Throws `unreadable` unless it has
/// them.
inline std::uint64_t start_of(const ObjectRequest& request, std::uint64_t size) {
  const bool whole = request.part == ObjectRequest::Part::whole;
  if (whole ? size > request.bytes : size < request.bytes || size - request.bytes < request.offset)
    throw Error(ErrorCode::unreadable,
                "it has " + std::to_string(size) + " bytes, which is too " + (whole ? "many" : "few"));
  return request.part == ObjectRequest::Part::tail ? size - request.bytes : request.offset;
}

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

  std::string text() const {
    return bytes.empty() ? "" : std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  /// Throws its error.
  bool found() const {
    if (error) throw Error(*error);
    return stamp != kAbsent;
  }
};

class ObjectStore {
 public:
  ObjectStore() = default;
  ObjectStore(const ObjectStore&) = delete;
  ObjectStore& operator=(const ObjectStore&) = delete;
  virtual ~ObjectStore() = default;

  virtual std::vector<Object> fetch(const std::vector<ObjectRequest>& requests) = 0;

  /// True if it pays to ask for many objects at once.
  virtual bool remote() const = 0;

  /// True if part of an object costs no more than its share, and is as well checked as the whole.
  virtual bool favours_ranges() const { return false; }

  /// Metadata, which is noted in the volume's files. Nothing if it is absent.
  virtual std::optional<std::string> read_text(const std::string& key) = 0;

  /// Call it when no metadata was found. Throws if a server refused to say whether it is there.
  virtual void require_no_refusal() const {}

  /// Notes the chunks under these prefixes in the volume's files, or has it go lazy. Null unless all
  /// that exist are listed. Chunks are `plain` if they could be edited in place. `all_keys` gives those
  /// that there can be, or none if they are more than so many, or not certain. It may be null.
  using AllKeys = std::function<std::vector<std::string>(std::size_t most)>;
  virtual SharedListing watch(const std::vector<std::string>& prefixes, const AllKeys& all_keys,
                              bool plain) = 0;

  /// Call it for each object whose bytes, or absence, a read uses.
  virtual void use(const std::string& key, const Object& object) = 0;

  /// The names of the folders in this one. Nothing if the store cannot be listed.
  virtual std::optional<std::vector<std::string>> folders_in(const std::string& /*prefix*/) {
    return std::nullopt;
  }

  /// The keys of up to `kSomeKeys` objects under the prefix. Nothing if the store cannot be listed.
  virtual std::optional<std::vector<std::string>> some_keys(const std::string& /*prefix*/) {
    return std::nullopt;
  }

  /// Metadata that is only searched through. Empty if it cannot be had.
  std::string peek(const std::string& key) { return fetch({{key, kMaxMetadataBytes}})[0].text(); }
};

/// Opens one store, as often as it is called, to note its objects in these files.
using StoreOpener = std::function<std::shared_ptr<ObjectStore>(Files&)>;

/// Its root is the folder, if any, that all of the archive lies in. The archive must be among the headers.
StoreOpener zip_store_opener(const std::string& path);

std::shared_ptr<ObjectStore> open_folder_store(const std::string& folder, Files& files);
std::shared_ptr<ObjectStore> open_http_store(const std::string& url, const Caller& caller, Files& files);

}  // namespace brickcache
