// MetaImage, as ITK and VTK write it: lines of "Key = Value", of which the last says where the voxels are.
// Axes are listed fastest first.
#include <fmt/format.h>

#include <map>

#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/raw/raw_array.h"
#include "proto/byte_size.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxMetaHeaderBytes = 4 * kMiB;
constexpr const char* kDataFile = "ElementDataFile";

class MetaHeader {
 public:
  explicit MetaHeader(const std::string& path) {
    // Most are short, and may have gigabytes of voxels after them.
    for (const std::size_t bytes : {16 * kKiB, kMaxMetaHeaderBytes}) {
      const std::string text = read_head(path, bytes);
      if (parse(text, text.size() < bytes)) return;
    }
    throw Error(ErrorCode::over_limit, "its header is longer than " + size_text(kMaxMetaHeaderBytes));
  }

  /// The keys mean the same, so those that are given must agree.
  std::string find(std::initializer_list<const char*> keys) const {
    std::string found;
    for (const char* key : keys) {
      for (auto [field, end] = fields_.equal_range(lower_case(key)); field != end; ++field) {
        if (!found.empty() && !same_values(found, field->second))
          throw Error(ErrorCode::ambiguous,
                      fmt::format("its header gives {} twice, and differently", fmt::join(keys, " or ")));
        found = field->second;
      }
    }
    return found;
  }

  std::string require(const char* key) const {
    if (find({key}).empty()) throw Error(ErrorCode::unreadable, fmt::format("its header has no {}", key));
    return find({key});
  }

  bool flag(std::initializer_list<const char*> keys, bool usual) const {
    const std::string text = lower_case(find(keys));
    if (text.empty()) return usual;
    if (std::ranges::count(words_of("true t 1 false f 0"), text) == 0)
      throw Error(ErrorCode::unreadable,
                  fmt::format("its {} is '{}', not True or False", *keys.begin(), text.substr(0, 80)));
    return text[0] == 't' || text[0] == '1';
  }

  /// So many, or none.
  std::vector<double> numbers(std::initializer_list<const char*> keys, std::size_t count) const {
    std::vector<double> found = numbers_in(find(keys), *keys.begin());
    if (!found.empty() && found.size() != count)
      throw Error(ErrorCode::unreadable,
                  fmt::format("its {} has {} numbers, not {}", *keys.begin(), found.size(), count));
    return found;
  }

  std::size_t data_offset = 0;
  std::vector<std::string> listed_files;

 private:
  static bool same_values(const std::string& one, const std::string& other) {
    return words_of(lower_case(one)) == words_of(lower_case(other));
  }

  /// False if more of the file is needed.
  bool parse(std::string_view text, bool whole) {
    fields_.clear();
    listed_files.clear();
    HeaderLines lines(text);
    bool listing = false;
    while (const auto next = lines.next()) {
      if (!whole && lines.offset() > text.size()) return false;
      const std::string_view line = trimmed(without_bom(*next));
      if (line.empty() || (!listing && line.starts_with('#'))) continue;
      if (listing) {
        listed_files.emplace_back(line);
        continue;
      }
      const std::size_t sign = line.find_first_of("=:");
      if (sign == std::string_view::npos) continue;  // MetaIO passes over such a line too.
      const auto& [key, value] =
          *fields_.emplace(lower_case(trimmed(line.substr(0, sign))), trimmed(line.substr(sign + 1)));
      if (key != lower_case(kDataFile)) continue;
      data_offset = lines.offset();
      listing = (lower_case(value) + " ").starts_with("list ");
      if (lower_case(value) == "local") return true;
    }
    return whole;
  }

  std::multimap<std::string, std::string> fields_;
};

StoredType meta_type(const MetaHeader& header) {
  std::string name = lower_case(header.require("ElementType"));
  if (name.ends_with("_array")) name.resize(name.size() - 6);
  // MetaIO's long has 32 bits everywhere.
  const std::map<std::string, const char*> types{
      {"met_char", "i1"},      {"met_uchar", "u1"},      {"met_short", "i2"}, {"met_ushort", "u2"},
      {"met_int", "i4"},       {"met_uint", "u4"},       {"met_long", "i4"},  {"met_ulong", "u4"},
      {"met_long_long", "i8"}, {"met_ulong_long", "u8"}, {"met_float", "f4"}, {"met_double", "f8"}};
  if (!types.contains(name))
    throw Error(ErrorCode::unsupported, fmt::format("the ElementType '{}' is not supported",
                                                    header.require("ElementType").substr(0, 80)));
  const bool big_endian = header.flag({"BinaryData"}, true) &&
                          header.flag({"BinaryDataByteOrderMSB", "ElementByteOrderMSB"}, false);
  return stored_type(fmt::format("{}{}", big_endian ? '>' : '<', types.at(name)));
}

std::vector<RawPart> meta_parts(const std::string& path, const MetaHeader& header, VoxelType type) {
  const bool text = !header.flag({"BinaryData"}, true);
  const bool packed = text || header.flag({"CompressedData"}, false);
  const std::int64_t skipped =
      header.find({"HeaderSize"}).empty() ? 0 : integer_in(header.find({"HeaderSize"}), "HeaderSize");
  if (skipped < RawPart::kAtTheEnd || skipped > INT64_MAX / 2 || (skipped < 0 && packed))
    throw Error(ErrorCode::unreadable, "its HeaderSize is impossible");
  const std::string field = header.require(kDataFile);
  const bool attached = lower_case(field) == "local";
  // HeaderSize counts from the start of the file, even if that is the header's own.
  const auto start = attached && skipped == 0 ? static_cast<std::int64_t>(header.data_offset) : skipped;
  std::vector<RawPart> parts;
  for (const std::string& name : header.listed_files.empty() ? numbered_names(field) : header.listed_files) {
    const std::string file = attached ? path : beside(path, name);
    parts.push_back(packed ? RawPart{file, 0,
                                     PackedStream{text ? Packing::text : Packing::zlib,
                                                  static_cast<std::uint64_t>(start), type}}
                           : RawPart{file, start});
  }
  return parts;
}

}  // namespace

bool is_metaimage(std::string_view head) {
  const std::string text = lower_case(head.substr(0, head.find('\0')));
  return text.find("ndims") != std::string::npos && text.find('=') != std::string::npos &&
         (text.find("dimsize") != std::string::npos || text.find("objecttype") != std::string::npos);
}

Source open_metaimage(const Opening& opening) {
  const MetaHeader header(opening.spec.path);
  if (const std::string kind = header.find({"ObjectType"}); !kind.empty() && lower_case(kind) != "image")
    throw Error(ErrorCode::unsupported, fmt::format("it is MetaIO's '{}', not an image", kind.substr(0, 80)));
  const std::uint64_t rank = size_in(header.require("NDims"), "NDims");
  const std::vector<std::string> sizes = words_of(header.require("DimSize"));
  if (rank > 10 || sizes.size() != rank)
    throw Error(ErrorCode::unreadable,
                fmt::format("its DimSize has {} numbers, and its NDims is {}", sizes.size(), rank));
  std::vector<double> steps = header.numbers({"ElementSpacing"}, rank);
  if (steps.empty()) steps = header.numbers({"ElementSize"}, rank);
  std::vector<double> origin = header.numbers({"Offset", "Position", "Origin"}, rank);
  origin.resize(rank);
  const std::vector<double> directions =
      header.numbers({"TransformMatrix", "Rotation", "Orientation"}, rank * rank);
  // ITK writes these letters, and means millimeters in a body that lies as in DICOM.
  const std::string letters = header.find({"AnatomicalOrientation"});
  const bool in_body = letters.size() == kAxes && letters.find('?') == std::string::npos;
  const std::string named_unit = header.find({"DistanceUnits"});
  const std::string unit = unit_length(named_unit) > 0 ? named_unit : in_body ? "millimeter" : "";

  RawLayout layout{{}, meta_type(header), {}, {}};
  for (std::size_t i = rank; i-- > 0;) {
    layout.shape.push_back(size_in(sizes[i], "DimSize"));
    layout.axes.push_back(
        {i < 4 ? std::string(1, "xyzt"[i]) : "", steps.empty() ? NAN : steps[i], origin[i], unit});
  }
  layout.parts = meta_parts(opening.spec.path, header, layout.stored.type);
  require_even_parts(layout);
  if (const std::string channels = header.find({"ElementNumberOfChannels"});
      !channels.empty() && size_in(channels, "ElementNumberOfChannels") > 1) {
    layout.shape.push_back(size_in(channels, "ElementNumberOfChannels"));
    layout.axes.push_back({"c"});
  }
  Source source = open_raw(opening, "MetaImage", std::move(layout));
  if (rank >= kAxes && !directions.empty()) {
    steps.resize(rank, 1);
    Transform transform{};
    for (std::size_t row = 0; row < kAxes; ++row) {
      transform[2 - row][kAxes] = origin[row];
      for (std::size_t axis = 0; axis < kAxes; ++axis)
        transform[2 - row][2 - axis] = directions[rank * axis + row] * steps[axis];
    }
    set_transform(source.info, transform, unit, in_body ? "LPS" : "");
  }
  const std::vector<double> slope = header.numbers({"ElementToIntensityFunctionSlope"}, 1);
  const std::vector<double> offset = header.numbers({"ElementToIntensityFunctionOffset"}, 1);
  set_value_scaling(source.info, slope.empty() ? 1 : slope[0], offset.empty() ? 0 : offset[0]);
  return source;
}

}  // namespace brickcache
