#include <algorithm>

#include "cache/source/axes.h"
#include "proto/byte_size.h"
#include "server/monitor/http_endpoint.h"
#include "server/settings/config_file.h"
#include "tests/fuzz/targets.h"
#include "tools/cli/selection.h"
#include "tools/common/region.h"
#include "tools/render/look.h"

namespace brickcache::fuzz {

void parse_text(std::string_view input) {
  using Parser = void (*)(const std::string&);
  static constexpr std::array<Parser, 10> kParsers{
      [](const std::string& text) { parse_config(text); },
      [](const std::string& text) { size_text(parse_size(text)); },
      [](const std::string& text) { parse_http_address(text); },
      [](const std::string& text) {
        const VoxelBox box = Region(text).within(VoxelCoord::all(100));
        invariant((box & VoxelBox{{}, VoxelCoord::all(100)}) == box, "a region lies in its volume");
      },
      [](const std::string& text) { parse_triple(text); },
      [](const std::string& text) {
        invariant(std::ranges::max(parse_indices(text, 9, "channel")) < 9, "an index is one that exists");
      },
      [](const std::string& text) { parse_transfer(text); },
      [](const std::string& text) { stored_type(text); },
      [](const std::string& text) { Axes({2, 3, 4, 5, 6}, {"", "", text}); },
      [](const std::string& text) { shown_path("https://" + text); }};
  if (!input.empty())
    kParsers[static_cast<unsigned char>(input[0]) % kParsers.size()](std::string(input.substr(1)));
}

}  // namespace brickcache::fuzz
