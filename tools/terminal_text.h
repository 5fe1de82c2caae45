#pragma once

#include <string>
#include <string_view>

namespace brickcache {

/// Names come from files and may hold anything. This shows control characters instead of obeying them.
inline std::string terminal_text(std::string_view text, bool keep_newlines = true) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string shown;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if ((code >= ' ' && code != 0x7f) || (c == '\n' && keep_newlines)) {
      shown += c;
    } else {
      shown += {'\\', 'x', kHex[code / 16], kHex[code % 16]};
    }
  }
  return shown;
}

}  // namespace brickcache
