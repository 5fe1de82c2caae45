#include "cache/source/vtk/outline.h"

#include <fmt/format.h>

#include <utility>

#include "cache/store/byte_streams.h"
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxVtkOutlineBytes = 16 * kMiB;

class Scanner {
 public:
  explicit Scanner(const std::string& path) : file_(open_bytes(path)) {}

  std::uint64_t offset() const { return start_ + at_; }

  /// Moves on until `find`, which is as std::string_view's, has a match. False at the end of the file.
  template <class Find>
  bool seek(Find find, std::string* passed = nullptr) {
    for (;; load_next()) {
      const std::string_view rest = std::string_view(window_).substr(at_);
      const std::size_t found = find(rest);
      if (passed != nullptr) *passed += rest.substr(0, found);
      if (passed != nullptr && passed->size() > kMaxVtkOutlineBytes)
        throw Error(ErrorCode::over_limit,
                    "its XML, without the voxels, is longer than " + size_text(kMaxVtkOutlineBytes));
      at_ += std::min(found, rest.size());
      if (found != std::string_view::npos) return true;
      if (offset() == file_->size()) return false;
    }
  }

  bool seek_letter(char letter, std::string* passed = nullptr) {
    return seek([&](std::string_view rest) { return rest.find(letter); }, passed);
  }

  char present() const { return window_[at_]; }
  char take() { return window_[at_++]; }

 private:
  void load_next() {
    start_ += std::exchange(at_, 0);
    window_.resize(std::min<std::uint64_t>(file_->size() - start_, start_ == 0 ? 16 * kKiB : 256 * kKiB));
    file_->read(start_, std::as_writable_bytes(std::span(window_)));
  }

  std::unique_ptr<ByteStream> file_;
  std::string window_;
  std::uint64_t start_ = 0;
  std::size_t at_ = 0;
};

}  // namespace

VtkOutline::VtkOutline(const std::string& path) {
  Scanner scanner(path);
  std::string xml;
  while (scanner.seek([](std::string_view rest) { return rest.find_first_not_of(" \t\r\n"); })) {
    if (scanner.present() != '<' && !xml.empty()) xml += fmt::format("{} ", scanner.offset());
    if (!scanner.seek_letter('<')) break;
    const std::size_t start = xml.size();
    const auto tag = [&] { return std::string_view(xml).substr(start); };
    const auto is_open = [&] {
      return tag().starts_with("<!--") ? !tag().ends_with("-->") : std::ranges::count(tag(), '"') % 2 != 0;
    };
    // A comment or an attribute may have a > in it.
    for (int signs = 0; signs < 1000 && (signs == 0 || is_open()) && scanner.seek_letter('>', &xml); ++signs)
      xml += scanner.take();
    if (!tag().starts_with("<AppendedData")) continue;
    if (!tag().ends_with("/>")) {
      if (scanner.seek_letter('_')) appended_offset = scanner.offset() + 1;
      xml += "</AppendedData>";
    }
    xml += "</VTKFile>";
    break;
  }
  if (const auto parsed = document.load_buffer(xml.data(), xml.size()); !parsed)
    throw Error(ErrorCode::unreadable,
                fmt::format("its XML is damaged or truncated: {}", parsed.description()));
}

}  // namespace brickcache
