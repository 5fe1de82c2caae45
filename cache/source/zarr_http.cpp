#include <algorithm>

#include "cache/source/http_fetcher.h"

namespace brickcache {
namespace {

class HttpStore final : public ZarrStore {
 public:
  HttpStore(const std::string& url, Files& files) : fetcher_(url), files_(files) { files.add_text(url); }

  std::vector<Object> fetch(const std::vector<ObjectRequest>& requests) override {
    return fetcher_.fetch(requests);
  }
  bool remote() const override { return true; }

  std::optional<std::string> read_text(const std::string& key) override {
    const Object object = std::move(fetcher_.fetch({{key, kMaxZarrMetadataBytes}})[0]);
    if (object.error) throw Error(object.error->code(), "cannot fetch " + key + ": " + object.error->what());
    if (!object.found()) return std::nullopt;
    std::string text(reinterpret_cast<const char*>(object.bytes.data()), object.bytes.size());
    files_.add_text(text);
    return text;
  }

  std::optional<std::vector<std::string>> watch(const std::vector<std::string>& /*prefixes*/) override {
    files_.go_lazy(fetcher_.first_date_ns(), [this](const std::vector<std::string>& names) {
      std::vector<ObjectRequest> requests(names.size());
      std::ranges::transform(names, requests.begin(),
                             [](const std::string& key) { return ObjectRequest{key}; });
      std::vector<Stamp> stamps(names.size());
      std::ranges::transform(fetcher_.fetch(requests, false), stamps.begin(),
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
};

}  // namespace

std::shared_ptr<ZarrStore> open_http_store(const std::string& url, Files& files) {
  return std::make_shared<HttpStore>(url, files);
}

}  // namespace brickcache
