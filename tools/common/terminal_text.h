#pragma once

#include <string>
#include <string_view>

namespace brickcache {

/// Names come from files and may hold anything. This shows control characters instead of obeying them.
inline std::string terminal_text(std::string_view text, bool keep_newlines = true) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string shown;
  // In UTF-8: the C1 controls, and the marks that change the direction of writing.
  const auto control_bytes = [&](std::string_view rest) -> std::size_t {
    const auto byte = [&](std::size_t i) {
      return i < rest.size() ? static_cast<unsigned char>(rest[i]) : 0;
    };
    if (byte(0) < ' ' || byte(0) == 0x7f) return byte(0) == '\n' && keep_newlines ? 0 : 1;
    if (byte(0) == 0xc2 && byte(1) >= 0x80 && byte(1) <= 0x9f) return 2;
    const int tail = byte(1) << 8 | byte(2);
    return byte(0) == 0xe2 && ((tail >= 0x80aa && tail <= 0x80ae) || (tail >= 0x81a6 && tail <= 0x81a9)) ? 3
                                                                                                         : 0;
  };
  while (!text.empty()) {
    const std::size_t bytes = control_bytes(text);
    if (bytes == 0) shown += text[0];
    for (const unsigned char code : text.substr(0, bytes))
      shown += {'\\', 'x', kHex[code / 16], kHex[code % 16]};
    text.remove_prefix(bytes > 0 ? bytes : 1);
  }
  return shown;
}

}  // namespace brickcache
