// NRRD, with its data attached or in other files. Its header lists axes fastest first.
#include <fmt/format.h>

#include <map>

#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/raw/raw_array.h"
#include "cache/store/byte_streams.h"
#include "proto/byte_size.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxNrrdHeaderBytes = 4 * kMiB;

class NrrdHeader {
 public:
  explicit NrrdHeader(const std::string& path) {
    const std::string text = read_head(path, kMaxNrrdHeaderBytes);
    HeaderLines lines(text);
    for (bool first = true; const auto next = lines.next(); first = false) {
      const std::string_view line = *next;
      data_offset = lines.offset();
      if (data_offset > kMaxNrrdHeaderBytes) break;
      if (line.empty()) {
        const std::string rest =
            lower_case(std::string_view(text).substr(std::min(data_offset, text.size()), 4096));
        if (find("datafile").empty() && rest.find("data file:") != std::string::npos)
          throw Error(ErrorCode::unreadable, "a blank line ends its header before 'data file'");
        return;
      }
      if (!first && !line.starts_with('#')) take(line);
    }
    if (text.size() == kMaxNrrdHeaderBytes)
      throw Error(ErrorCode::over_limit, "its header is longer than " + size_text(kMaxNrrdHeaderBytes));
  }

  /// Field names have their spaces left out, since both spellings are in use.
  std::string find(const std::string& name) const { return fields_.contains(name) ? fields_.at(name) : ""; }

  std::string require(const std::string& name) const {
    if (!fields_.contains(name))
      throw Error(ErrorCode::unreadable, fmt::format("its header has no '{}' field", name));
    return fields_.at(name);
  }

  /// One word for each axis, or empty ones. A vector in brackets or a text in quotes is one word.
  std::vector<std::string> per_axis(const std::string& name, std::size_t rank) const {
    if (!fields_.contains(name)) return std::vector<std::string>(rank);
    std::vector<std::string> words = items(name);
    if (words.size() != rank)
      throw Error(ErrorCode::unreadable,
                  fmt::format("its '{}' has {} entries for {} axes", name, words.size(), rank));
    return words;
  }

  std::vector<std::string> items(const std::string& name) const {
    const std::string text = find(name);
    std::vector<std::string> words;
    for (std::size_t end = 0, start = 0; (start = text.find_first_not_of(" \t", end)) != std::string::npos;
         ++end) {
      const char* closer = text[start] == '(' ? ")" : text[start] == '"' ? "\"" : nullptr;
      if (closer != nullptr) ++start;
      end = std::min(text.find_first_of(closer != nullptr ? closer : " \t", start), text.size());
      words.push_back(text.substr(start, end - start));
    }
    return words;
  }

  std::size_t data_offset = 0;
  std::vector<std::string> listed_files;

 private:
  void take(std::string_view line) {
    if (lists_files()) {
      listed_files.emplace_back(line);
      return;
    }
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos)
      throw Error(ErrorCode::unreadable,
                  fmt::format("its header has a line that is no field: {:?}", line.substr(0, 80)));
    std::string name = lower_case(line.substr(0, colon));
    std::erase_if(name, [](char letter) { return letter == ' ' || letter == '\t'; });
    // A key may have colons of its own. The text of these fields may have ":=" in it.
    const bool free_text = line.substr(colon).starts_with(": ") &&
                           std::ranges::count(words_of("datafile labels units spaceunits"), name) > 0;
    if (line.find(":=") != std::string_view::npos && !free_text) return;
    const auto [field, is_new] = fields_.emplace(name, trimmed(line.substr(colon + 1)));
    if (!is_new && field->second != trimmed(line.substr(colon + 1)))
      throw Error(ErrorCode::unreadable, fmt::format("its header gives '{}' twice", name));
  }

  bool lists_files() const { return (lower_case(find("datafile")) + " ").starts_with("list "); }

  std::map<std::string, std::string> fields_;
};

std::optional<Packing> nrrd_packing(const NrrdHeader& header) {
  const std::string encoding = lower_case(header.require("encoding"));
  if (encoding == "raw") return std::nullopt;
  if (encoding == "gzip" || encoding == "gz") return Packing::gzip;
  if (encoding == "bzip2" || encoding == "bz2") return Packing::bzip2;
  if (encoding == "text" || encoding == "txt" || encoding == "ascii") return Packing::text;
  throw Error(ErrorCode::unsupported,
              fmt::format("the NRRD encoding '{}' is not supported: unu save -f nrrd -e raw converts it",
                          encoding.substr(0, 80)));
}

StoredType nrrd_type(const NrrdHeader& header) {
  std::string name = fmt::format("{}", fmt::join(words_of(lower_case(header.require("type"))), ""));
  if (name.ends_with("_t")) name.resize(name.size() - 2);
  const std::map<std::string, const char*> spellings{
      {"int8", "signedchar"},
      {"uint8", "uchar unsignedchar"},
      {"int16", "short shortint signedshort signedshortint"},
      {"uint16", "ushort unsignedshort unsignedshortint"},
      {"int32", "int signedint"},
      {"uint32", "uint unsignedint"},
      {"int64", "longlong longlongint signedlonglong signedlonglongint"},
      {"uint64", "ulonglong unsignedlonglong unsignedlonglongint"},
      {"float32", "float"},
      {"float64", "double"}};
  for (const auto& [type, others] : spellings) {
    if (std::ranges::count(words_of(others), name) > 0) name = type;
  }
  StoredType stored = stored_type(name);
  if (stored.width() == 1 || nrrd_packing(header) == Packing::text) return stored;
  const std::string endian = lower_case(header.require("endian"));
  if (endian != "big" && endian != "little")
    throw Error(ErrorCode::unreadable, fmt::format("its endian is '{}', not big or little", endian));
  stored.big_endian = endian == "big";
  return stored;
}

std::uint64_t after_lines(const std::string& path, std::uint64_t offset, std::int64_t lines) {
  if (lines <= 0) return offset;
  const std::string text = read_head(path, kMaxNrrdHeaderBytes);
  for (; lines > 0; --lines, ++offset) {
    offset = text.find('\n', offset);
    if (offset == std::string::npos)
      throw Error(ErrorCode::unreadable, path + " has fewer lines than its 'line skip'");
  }
  return offset;
}

std::vector<RawPart> nrrd_parts(const std::string& path, const NrrdHeader& header, VoxelType type) {
  const std::optional<Packing> packing = nrrd_packing(header);
  const auto skip = [&](const char* name) {
    return header.find(name).empty() ? 0 : integer_in(header.find(name), name);
  };
  const std::int64_t bytes = skip("byteskip");
  if (bytes < RawPart::kAtTheEnd || bytes > INT64_MAX / 2 || (bytes < 0 && packing == Packing::text))
    throw Error(ErrorCode::unreadable, "its 'byte skip' is impossible");
  const bool attached = header.find("datafile").empty();
  std::vector<RawPart> parts;
  for (const std::string& name :
       header.listed_files.empty() ? numbered_names(header.find("datafile")) : header.listed_files) {
    const std::string file = attached ? path : beside(path, name);
    const std::uint64_t start = after_lines(file, attached ? header.data_offset : 0, skip("lineskip"));
    RawPart& part =
        parts.emplace_back(RawPart{file, bytes < 0 ? bytes : static_cast<std::int64_t>(start) + bytes});
    if (!packing) continue;
    // Bytes are skipped after a stream is decompressed, but before text is read.
    part = *packing == Packing::text ? RawPart{file, 0, PackedStream{*packing, start + bytes, type}}
                                     : RawPart{file, bytes, PackedStream{*packing, start}};
  }
  return parts;
}

/// x, y and z. Empty for "none".
std::vector<double> nrrd_vector(const std::string& text, const char* what) {
  std::vector<double> numbers;
  if (lower_case(text) == "none") return numbers;
  std::ranges::transform(words_of(text, ", "), std::back_inserter(numbers),
                         [&](const std::string& word) { return number_in(word, what); });
  return numbers;
}

void place_nrrd(VolumeInfo& info, const NrrdHeader& header, std::size_t rank) {
  const std::vector<std::string> directions = header.per_axis("spacedirections", rank);
  const std::vector<double> origin = nrrd_vector(header.per_axis("spaceorigin", 1)[0], "space origin");
  // Where the space is left-handed, x is turned round, so that the transform's determinant tells a mirror
  // image.
  const std::string space = lower_case(header.find("space"));
  const auto is = [&](const char* letters, const char* words) {
    return space.starts_with(letters) || space.starts_with(words);
  };
  const bool las = is("las", "left-anterior-superior");
  const bool left_handed = las || space.starts_with("3d-left-handed");
  const char* world = las || is("ras", "right-anterior-superior") ? "RAS"
                      : is("lps", "left-posterior-superior")      ? "LPS"
                                                                  : "";
  if (auto& by_spacings = info.transform; by_spacings && left_handed) (*by_spacings)[2][2] *= -1;
  Transform transform{};
  for (std::size_t column = 0; column <= kAxes; ++column) {
    const std::size_t axis = column < kAxes ? info.spec.axes.find("zyx"[column]) : 0;
    if (axis == std::string::npos) return;
    const std::vector<double> numbers =
        column < kAxes ? nrrd_vector(directions[rank - 1 - axis], "space directions") : origin;
    if (column < kAxes && numbers.size() < kAxes) return;
    for (std::size_t i = 0; i < std::min<std::size_t>(numbers.size(), kAxes); ++i)
      transform[2 - i][column] = i == 0 && left_handed ? -numbers[i] : numbers[i];
  }
  const std::vector<std::string> units = header.items("spaceunits");
  set_transform(info, transform, units.empty() ? "" : units[0], world);
}

}  // namespace

Source open_nrrd(const Opening& opening) {
  const NrrdHeader header(opening.spec.path);
  const std::uint64_t rank = size_in(header.require("dimension"), "dimension");
  if (rank > 16) throw Error(ErrorCode::unreadable, fmt::format("its dimension is {}", rank));
  header.require("sizes");
  const auto per_axis = [&](const char* name, std::size_t i) { return header.per_axis(name, rank)[i]; };
  RawLayout layout{{}, nrrd_type(header), {}, {}};
  for (std::size_t i = rank; i-- > 0;) {
    layout.shape.push_back(size_in(per_axis("sizes", i), "size"));
    const std::string kind = lower_case(per_axis("kinds", i));
    const bool spatial =
        kind.empty() || kind == "domain" || kind == "space" || kind == "???" || kind == "none";
    const std::string direction = per_axis("spacedirections", i);
    AxisMeaning& axis =
        layout.axes.emplace_back(AxisMeaning{per_axis("labels", i), NAN, 0, per_axis("units", i)});
    if (kind == "time") axis.name = "t";
    if (kind != "time" && (!spatial || lower_case(direction) == "none")) axis.name = "c";
    if (!per_axis("spacings", i).empty()) axis.step = number_in(per_axis("spacings", i), "spacing");
    if (const std::vector<std::string> units = header.items("spaceunits");
        axis.unit.empty() && !units.empty())
      axis.unit = units[0];
    if (!per_axis("axismins", i).empty()) {
      const double half = lower_case(per_axis("centers", i) + per_axis("centerings", i)) == "node" ? 0 : 0.5;
      const double least = number_in(per_axis("axismins", i), "axis min");
      if (std::isnan(axis.step) && !per_axis("axismaxs", i).empty())
        axis.step = (number_in(per_axis("axismaxs", i), "axis max") - least) /
                    (static_cast<double>(layout.shape.back()) - 1 + 2 * half);
      axis.first = least + half * axis.step;
    }
    if (const auto steps = nrrd_vector(direction, "space directions"); steps.size() == 2)
      axis.step = std::hypot(steps[0], steps[1]);
  }
  layout.parts = nrrd_parts(opening.spec.path, header, layout.stored.type);
  require_even_parts(layout);
  Source source = open_raw(opening, "NRRD", std::move(layout));
  place_nrrd(source.info, header, rank);
  return source;
}

}  // namespace brickcache
