#include <algorithm>
#include <thread>

#include "cache/store/http_fetcher.h"

namespace brickcache {
namespace {

class HttpStore final : public ObjectStore {
 public:
  HttpStore(const std::string& url, const Caller& caller, Files& files)
      : fetcher_(url, caller), files_(files) {
    files.add_text(url);
    files.add_text(fetcher_.base());
  }

  std::vector<Object> fetch(const std::vector<ObjectRequest>& requests) override {
    std::vector<Object> objects = fetcher_.fetch(requests);
    try {
      if (!std::ranges::all_of(objects, [](const Object& each) { return bool(each.error); }))
        require_same_store();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::changed) throw;
      for (Object& each : objects) each.error = std::make_shared<Error>(error);
    }
    return objects;
  }

  bool remote() const override { return true; }

  std::optional<std::string> read_text(const std::string& key) override {
    Object object = fetch_metadata(key);
    if (object.dated_now && !dates_move_) {
      std::this_thread::sleep_for(kDateSettles);
      object = fetch_metadata(key);
      dates_move_ = object.dated_now;
    }
    // A store that may not be listed answers 403 for what it lacks. One that has answered 404 means its 403.
    if (object.forbidden && !refusal_) refusal_ = *object.error;
    if (!object.forbidden && !object.found()) tells_absence_ = true;
    if (tells_absence_) require_no_refusal();
    if (object.forbidden || !object.found()) return std::nullopt;
    std::string text = object.text();
    files_.add_text(text);
    files_.add_text(std::to_string(validator_of(object)));
    if (metadata_.name.empty()) metadata_ = {key, validator_of(object)};
    return text;
  }

  void require_no_refusal() const override {
    if (refusal_) throw Error(*refusal_);
  }

  SharedListing watch(const std::vector<std::string>& /*prefixes*/, const AllKeys& /*all_keys*/,
                      bool /*plain*/) override {
    files_.go_lazy(fetcher_.first_date_ns(), [this](const std::vector<std::string>& names) {
      std::vector<Stamp> stamps(names.size());
      std::ranges::transform(look_at(names), stamps.begin(),
                             [](const Object& object) { return object.error ? kNoStamp : object.stamp; });
      return stamps;
    });
    return nullptr;
  }

  void use(const std::string& key, const Object& object) override {
    if (!object.error) files_.touch_lazily({key, object.stamp, object.changed_ns});
  }

 private:
  static constexpr std::chrono::seconds kDateSettles{2};

  Stamp validator_of(const Object& metadata) const {
    return dates_move_ ? metadata.stamp : metadata.validator;
  }

  /// Their stamps, without their bytes.
  std::vector<Object> look_at(const std::vector<std::string>& keys) {
    std::vector<ObjectRequest> requests(keys.size());
    std::ranges::transform(keys, requests.begin(), [](const std::string& key) {
      return ObjectRequest{key, 0, ObjectRequest::Part::stamp};
    });
    return fetcher_.fetch(requests);
  }

  Object fetch_metadata(const std::string& key) {
    Object object = std::move(fetcher_.fetch({{key, kMaxMetadataBytes}})[0]);
    if (object.error)
      object.error =
          std::make_shared<Error>(object.error->code(), "cannot fetch " + key + ": " + object.error->what());
    return object;
  }

  /// A copy that keeps its dates looks older than the open. So after each fetch this asks after things that
  /// were seen before, which a replacement of the whole would change.
  void require_same_store() {
    std::vector<UsedFile> seen = files_.witnesses;
    seen.push_back(metadata_);
    std::vector<std::string> keys(seen.size());
    std::ranges::transform(seen, keys.begin(), &UsedFile::name);
    std::vector<Object> objects = look_at(keys);
    objects.back().stamp = validator_of(objects.back());
    for (std::size_t i = 0; i < seen.size(); ++i) {
      if (const SharedError& error = objects[i].error)
        throw Error(error->code(), "cannot tell whether " + seen[i].name + " has changed: " + error->what());
      if (objects[i].stamp != seen[i].stamp && objects[i].stamp != kNoStamp && seen[i].stamp != kNoStamp)
        throw_changed();
    }
  }

  HttpFetcher fetcher_;
  Files& files_;
  UsedFile metadata_;  // The first that was found, with its validator.
  std::optional<Error> refusal_;
  bool tells_absence_ = false;
  bool dates_move_ = false;  // The server makes its metadata anew for each answer.
};

}  // namespace

std::shared_ptr<ObjectStore> open_http_store(const std::string& url, const Caller& caller, Files& files) {
  return std::make_shared<HttpStore>(url, caller, files);
}

}  // namespace brickcache
