// The members of a ZIP archive, through libzip.
#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <map>

#include "cache/store/object_store.h"
#include "proto/byte_size.h"
#include "util/handle.h"

namespace brickcache {
namespace {

class ZipArchive {
 public:
  explicit ZipArchive(const std::string& path) : stamp(stamp_of_file(path)) {
    int code = 0;
    zip_t* const opened = ::zip_open(path.c_str(), ZIP_RDONLY, &code);
    if (opened == nullptr) {
      zip_error_t error;
      ::zip_error_init_with_code(&error, code);
      const Handle<zip_error_t*> owner(&error, ::zip_error_fini);
      throw Error(ErrorCode::unreadable,
                  fmt::format("its ZIP directory is damaged or truncated: {}", ::zip_error_strerror(&error)));
    }
    zip_ = {opened, ::zip_discard};
    for (zip_int64_t index = 0; index < ::zip_get_num_entries(opened, 0); ++index) {
      const char* const text = ::zip_get_name(opened, index, 0);
      std::string name = text == nullptr ? "" : text;
      std::ranges::replace(name, '\\', '/');
      while (name.starts_with("./") || name.starts_with('/')) name.erase(0, name.find('/') + 1);
      // An archive cannot be changed in place, so writers add a name again. The last one counts.
      if (!name.empty() && !name.ends_with('/') && !name.starts_with("__MACOSX/") &&
          !name.ends_with(".DS_Store"))
        members[name] = index;
    }
    if (members.empty()) return;
    const std::string& first = members.begin()->first;
    const std::string_view shared(first.begin(), std::ranges::mismatch(first, members.rbegin()->first).in1);
    root = shared.substr(0, shared.rfind('/') + 1);
  }

  Object read(const ObjectRequest& request) const {
    const auto member = members.find(root + request.key);
    if (member == members.end()) return {};
    zip_stat_t status;
    if (::zip_stat_index(zip_.get(), member->second, 0, &status) != 0) fail(::zip_get_error(zip_.get()));
    Object object{.bytes = {}, .stamp = stamp, .offset = start_of(request, status.size), .size = status.size};
    zip_file_t* const opened = ::zip_fopen_index(zip_.get(), member->second, 0);
    if (opened == nullptr) fail(::zip_get_error(zip_.get()));
    const Handle<zip_file_t*> file(opened, [](zip_file_t* done) { ::zip_fclose(done); });
    const auto fill = [&](Bytes out) {
      if (::zip_fread(opened, out.data(), out.size()) != std::ssize(out)) fail(::zip_file_get_error(opened));
    };
    if (object.offset > 0 && status.comp_method == ZIP_CM_STORE) {
      if (::zip_fseek(opened, static_cast<zip_int64_t>(object.offset), SEEK_SET) != 0)
        fail(::zip_file_get_error(opened));
    } else {
      Buffer passed(std::min(object.offset, 256 * kKiB));
      for (std::uint64_t left = object.offset; left > 0; left -= std::min(left, passed.size()))
        fill(Bytes(passed).first(std::min(left, passed.size())));
    }
    const bool whole = request.part == ObjectRequest::Part::whole;
    object.bytes.resize(whole ? status.size : request.bytes);
    fill(object.bytes);
    // libzip compares the checksum when it meets the end.
    if (std::byte beyond{}; whole && ::zip_fread(opened, &beyond, 1) != 0) fail(::zip_file_get_error(opened));
    return object;
  }

  Stamp stamp;
  std::map<std::string, zip_uint64_t> members;
  std::string root;

 private:
  [[noreturn]] static void fail(zip_error_t* error) {
    const bool silent = ::zip_error_code_zip(error) == ZIP_ER_OK;
    throw Error(
        ErrorCode::unreadable,
        fmt::format("cannot unzip it: {}", silent ? "its length is wrong" : ::zip_error_strerror(error)));
  }

  Handle<zip_t*> zip_;
};

class ZipStore final : public ObjectStore {
 public:
  explicit ZipStore(std::shared_ptr<const ZipArchive> archive) : archive_(std::move(archive)) {}

  std::vector<Object> fetch(const std::vector<ObjectRequest>& requests) override {
    std::vector<Object> objects(requests.size());
    for (std::size_t i = 0; i < requests.size(); ++i) {
      try {
        objects[i] = archive_->read(requests[i]);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::over_limit) throw;
        objects[i].error = std::make_shared<Error>(error);
      }
    }
    return objects;
  }

  bool remote() const override { return false; }

  std::optional<std::string> read_text(const std::string& key) override {
    const Object object = archive_->read({key, kMaxMetadataBytes});
    return object.found() ? std::optional(object.text()) : std::nullopt;
  }

  SharedListing watch(const std::vector<std::string>& /*prefixes*/, const AllKeys& /*all_keys*/,
                      bool /*plain*/) override {
    std::vector<std::string> keys;
    keys.reserve(archive_->members.size());
    for (const auto& [name, index] : archive_->members) keys.push_back(name.substr(archive_->root.size()));
    return std::make_shared<Listing>(std::move(keys), archive_->stamp);
  }

  // The archive is checked after every read.
  void use(const std::string& /*key*/, const Object& /*object*/) override {}

  std::optional<std::vector<std::string>> folders_in(const std::string& prefix) override {
    const std::string start = archive_->root + prefix;
    const auto& members = archive_->members;
    std::vector<std::string> names;
    for (auto member = members.lower_bound(start);
         member != members.end() && member->first.starts_with(start);) {
      const std::size_t slash = member->first.find('/', start.size());
      if (slash == std::string::npos) {
        ++member;
        continue;
      }
      names.push_back(member->first.substr(start.size(), slash - start.size()));
      member = members.lower_bound(start + names.back() + static_cast<char>('/' + 1));
    }
    return names;
  }

  std::optional<std::vector<std::string>> some_keys(const std::string& prefix) override {
    const std::string start = archive_->root + prefix;
    std::vector<std::string> keys;
    for (auto member = archive_->members.lower_bound(start);
         member != archive_->members.end() && member->first.starts_with(start) && keys.size() < kSomeKeys;
         ++member)
      keys.push_back(member->first.substr(archive_->root.size()));
    return keys;
  }

 private:
  std::shared_ptr<const ZipArchive> archive_;
};

}  // namespace

StoreOpener zip_store_opener(const std::string& path) {
  return [archive = std::make_shared<const ZipArchive>(path)](Files& /*files*/) {
    return std::make_shared<ZipStore>(archive);
  };
}

}  // namespace brickcache
