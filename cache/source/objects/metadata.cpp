#include "cache/source/objects/metadata.h"

#include <fmt/format.h>

#include <algorithm>

#include "util/text.h"

namespace brickcache {
namespace {

/// Python writes NaN and Infinity bare, which JSON does not allow.
std::string with_constants_quoted(const std::string& text) {
  std::string quoted;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = std::string_view(text).substr(i);
    const std::size_t length = in_string                       ? 0
                               : rest.starts_with("NaN")       ? 3
                               : rest.starts_with("Infinity")  ? 8
                               : rest.starts_with("-Infinity") ? 9
                                                               : 0;
    if (length > 0) {
      quoted += fmt::format("\"{}\"", rest.substr(0, length));
      i += length - 1;
      continue;
    }
    quoted += text[i];
    if (in_string && text[i] == '\\' && i + 1 < text.size()) {
      quoted += text[++i];
    } else if (text[i] == '"') {
      in_string = !in_string;
    }
  }
  return quoted;
}

void add_volumes(ObjectStore& store, const std::string& prefix,
                 const std::function<NodeKind(const std::string&)>& judge, std::vector<std::string>& found,
                 int& visits_left) {
  if (std::ranges::count(prefix, '/') > 8) return;
  for (const std::string& folder : store.folders_in(prefix).value_or(std::vector<std::string>())) {
    if (found.size() == 1000 || --visits_left < 0) return;
    const NodeKind kind = judge(prefix + folder + "/");
    if (kind == NodeKind::volume) found.push_back(prefix + folder);
    if (kind == NodeKind::group) add_volumes(store, prefix + folder + "/", judge, found, visits_left);
  }
}

}  // namespace

nlohmann::json read_json(ObjectStore& store, const std::string& key) {
  const auto text = store.read_text(key);
  const auto shallow = [](int depth, auto /*event*/, auto& /*value*/) { return depth < 64; };
  return text ? nlohmann::json::parse(with_constants_quoted(*text), shallow, true, true) : nlohmann::json();
}

StoredIndex lengths_in(const nlohmann::json& list) {
  if (!list.is_array() || list.size() > 32 || !std::ranges::all_of(list, &nlohmann::json::is_number_unsigned))
    throw Error(ErrorCode::unreadable,
                "its metadata has " + list.dump().substr(0, 80) + " where a list of lengths should be");
  return list;
}

std::string prefix_of(const std::string& name) {
  std::string prefix;
  for (const std::string& part : words_of(name, "/")) {
    if (part == "..")
      throw Error(ErrorCode::unsupported,
                  fmt::format("the name {} leads out of its folder", name.substr(0, 400)));
    if (part != ".") prefix += part + "/";
  }
  return prefix;
}

std::vector<std::string> find_volumes(ObjectStore& store,
                                      const std::function<NodeKind(const std::string&)>& judge) {
  std::vector<std::string> found;
  int visits_left = 20'000;
  add_volumes(store, "", judge, found, visits_left);
  std::ranges::sort(found);
  return found;
}

}  // namespace brickcache
