#include <algorithm>

#include "cache/source/http_fetcher.h"

namespace brickcache {
namespace {

class HttpStore final : public ZarrStore {
 public:
  HttpStore(const std::string& url, const Caller& caller, Files& files)
      : fetcher_(url, caller), files_(files) {
    files.add_text(url);
    files.add_text(fetcher_.base());
  }

  /// A copy that keeps its dates looks older than the open. So each fetch also asks after things that were
  /// seen before, which a replacement of the whole would change.
  std::vector<Object> fetch(const std::vector<ObjectRequest>& requests) override {
    if (requests.empty()) return {};
    std::vector<ObjectRequest> all{{metadata_.name, 0, ObjectRequest::Part::stamp}};
    for (const UsedFile& witness : files_.witnesses)
      all.push_back({witness.name, 0, ObjectRequest::Part::stamp});
    const auto checks = std::ssize(all);
    all.insert(all.end(), requests.begin(), requests.end());
    std::vector<Object> objects = fetcher_.fetch(all);
    const auto differ = [](const Object& object, Stamp now, Stamp before) {
      return !object.error && now != before && now != kNoStamp && before != kNoStamp;
    };
    if (differ(objects[0], objects[0].validator, metadata_.stamp)) throw_changed();
    for (std::size_t i = 0; i < files_.witnesses.size(); ++i) {
      if (differ(objects[i + 1], objects[i + 1].stamp, files_.witnesses[i].stamp)) throw_changed();
    }
    objects.erase(objects.begin(), objects.begin() + checks);
    return objects;
  }

  bool remote() const override { return true; }

  std::optional<std::string> read_text(const std::string& key) override {
    const Object object = std::move(fetcher_.fetch({{key, kMaxZarrMetadataBytes}})[0]);
    if (object.error) {
      const Error error(object.error->code(), "cannot fetch " + key + ": " + object.error->what());
      // A store that may not be listed does not say what it lacks.
      if (error.code() != ErrorCode::denied) throw Error(error);
      if (!refusal_) refusal_ = error;
      return std::nullopt;
    }
    if (!object.found()) return std::nullopt;
    std::string text(reinterpret_cast<const char*>(object.bytes.data()), object.bytes.size());
    files_.add_text(text);
    files_.add_text(std::to_string(object.validator));
    if (metadata_.name.empty()) metadata_ = {key, object.validator};
    return text;
  }

  void require_no_refusal() const override {
    if (refusal_) throw Error(*refusal_);
  }

  std::optional<std::vector<std::string>> watch(const std::vector<std::string>& /*prefixes*/,
                                                bool /*plain*/) override {
    files_.go_lazy(fetcher_.first_date_ns(), [this](const std::vector<std::string>& names) {
      std::vector<ObjectRequest> requests(names.size());
      std::ranges::transform(names, requests.begin(), [](const std::string& key) {
        return ObjectRequest{key, 0, ObjectRequest::Part::stamp};
      });
      std::vector<Stamp> stamps(names.size());
      std::ranges::transform(fetcher_.fetch(requests), stamps.begin(),
                             [](const Object& object) { return object.error ? kNoStamp : object.stamp; });
      return stamps;
    });
    return std::nullopt;
  }

  void use(const std::string& key, const Object& object) override {
    if (!object.error) files_.touch_lazily({key, object.stamp, object.changed_ns});
  }

  std::vector<std::string> nodes() override { return {}; }

 private:
  HttpFetcher fetcher_;
  Files& files_;
  UsedFile metadata_;  // The first that was found, with its validator.
  std::optional<Error> refusal_;
};

}  // namespace

std::shared_ptr<ZarrStore> open_http_store(const std::string& url, const Caller& caller, Files& files) {
  return std::make_shared<HttpStore>(url, caller, files);
}

}  // namespace brickcache
