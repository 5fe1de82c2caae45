// MRC2014 and CCP4 maps, and the older MRC files that have no signature.
#include <fmt/format.h>

#include <filesystem>
#include <map>

#include "cache/source/formats.h"
#include "cache/source/raw/raw_array.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMrcHeaderBytes = 1024;

// IMOD marks its files, and has flags beside the mark.
constexpr std::int32_t kImodStamp = 1146047817;
constexpr int kImodSignedBytes = 1;
constexpr int kImodStandardOrigin = 4;
constexpr int kImodFourBits = 16;

bool has_mrc_ending(std::filesystem::path path) {
  if (path.extension() == ".gz" || path.extension() == ".bz2") path.replace_extension();
  return std::ranges::count(words_of(".mrc .mrcs .map .rec .st .ali .ccp4"),
                            lower_case(path.extension().string())) > 0;
}

}  // namespace

bool is_mrc(const std::string& path, std::string_view head) {
  return head.size() >= kMrcHeaderBytes && (head.substr(208, 3) == "MAP" || has_mrc_ending(path));
}

std::optional<Source> open_mrc(const Opening& opening, const FileHead& start) {
  const std::string_view head = start.bytes;
  if (!is_mrc(opening.spec.path, head)) return std::nullopt;
  // The machine stamp is often missing or wrong. The axis numbers and the mode are small in one byte order
  // only.
  const bool big_endian =
      (header_field<std::uint32_t>(head, 12, false) | header_field<std::uint32_t>(head, 64, false)) > 0xffff;
  const auto word = [&](std::size_t i) { return header_field<std::int32_t>(head, 4 * i, big_endian); };
  const auto real = [&](std::size_t i) {
    return static_cast<double>(header_field<float>(head, 4 * i, big_endian));
  };
  if (word(0) < 1 || word(1) < 1 || word(2) < 1 || word(23) < 0)
    throw Error(ErrorCode::unreadable, "its MRC header gives an impossible size");

  const bool by_imod = word(38) == kImodStamp;
  const auto imod_flag = [&](int flag) { return by_imod && (word(39) & flag) != 0; };
  if (word(3) == 101 || (word(3) == 0 && imod_flag(kImodFourBits)))
    throw Error(ErrorCode::unsupported,
                "4-bit MRC voxels are not supported: IMOD's newstack -mode 0 unpacks them");
  // Older programs wrote unsigned bytes too, which only the header's least and greatest value give away.
  const bool unsigned_bytes =
      by_imod ? !imod_flag(kImodSignedBytes) : real(19) >= 0 && real(20) > INT8_MAX && real(20) <= UINT8_MAX;
  const std::map<int, const char*> modes{
      {0, unsigned_bytes ? "u1" : "i1"}, {1, "i2"}, {2, "f4"}, {6, "u2"}, {12, "f2"}, {16, "u1"}};
  const auto mode = modes.find(word(3));
  if (mode == modes.end())
    throw Error(ErrorCode::unsupported,
                fmt::format("MRC mode {} (complex voxels, or unknown) is not supported", word(3)));
  RawLayout layout{{},
                   stored_type(fmt::format("{}{}", big_endian ? '>' : '<', mode->second)),
                   {},
                   {{opening.spec.path, std::int64_t{kMrcHeaderBytes} + word(23), start.stream}}};

  // Which of X, Y and Z the columns, rows and sections run along.
  std::array<int, kAxes> along{word(16), word(17), word(18)};
  const bool rows_fall = along[1] == -2;  // As SerialEM and IMOD say so.
  if (rows_fall) along[1] = 2;
  if (!std::ranges::is_permutation(along, std::array{1, 2, 3})) along = {1, 2, 3};
  // Files without the signature have other things in those words.
  const bool has_origin = head.substr(208, 3) == "MAP" && (real(49) != 0 || real(50) != 0 || real(51) != 0);
  // Before MRC2014, IMOD wrote where the world's origin lies in the image, which has the other sign.
  const double origin_sign = by_imod && !imod_flag(kImodStandardOrigin) && word(27) < 20140 ? -1 : 1;
  for (std::size_t i = kAxes; i-- > 0;) {
    const auto world = static_cast<std::size_t>(along[i] - 1);
    const double step = real(10 + world) / word(7 + world);
    layout.shape.push_back(static_cast<std::uint64_t>(word(i)));
    layout.axes.push_back({std::string(1, "xyz"[world]), std::abs(step) * (rows_fall && i == 1 ? -1 : 1),
                           has_origin ? origin_sign * real(49 + world) : word(4 + i) * step, "angstrom"});
  }
  // These space groups are stacks of volumes.
  if (word(22) >= 401 && word(22) <= 630 && word(9) > 0) {
    if (word(2) % word(9) != 0) {
      throw Error(ErrorCode::unreadable,
                  fmt::format("it is a stack of volumes of {} sections, but has {}", word(9), word(2)));
    }
    layout.shape.front() = static_cast<std::uint64_t>(word(9));
    layout.shape.insert(layout.shape.begin(), static_cast<std::uint64_t>(word(2) / word(9)));
    layout.axes.insert(layout.axes.begin(), {"t"});
  }
  if (mode->first == 16) {
    layout.shape.push_back(3);
    layout.axes.push_back({"c"});
  }
  Source source = open_raw(opening, "MRC", std::move(layout));

  // A crystal's cell need not have right angles.
  const auto cosine = [&](std::size_t i) {
    return real(13 + i) > 0 && real(13 + i) != 90 ? std::cos(real(13 + i) * M_PI / 180) : 0;
  };
  if (const auto& square = source.info.transform;
      square && (cosine(0) != 0 || cosine(1) != 0 || cosine(2) != 0)) {
    const double sine = std::sqrt(1 - cosine(2) * cosine(2));
    const double lean = (cosine(0) - cosine(1) * cosine(2)) / sine;
    Transform slanted{};
    for (std::size_t i = 0; i <= kAxes; ++i) {
      const auto [c, b, a] = std::array{(*square)[0][i], (*square)[1][i], (*square)[2][i]};
      slanted[0][i] = c * std::sqrt(1 - cosine(1) * cosine(1) - lean * lean);
      slanted[1][i] = b * sine + c * lean;
      slanted[2][i] = a + b * cosine(2) + c * cosine(1);
    }
    set_transform(source.info, slanted, "angstrom");
  }
  return source;
}

}  // namespace brickcache
