// NIfTI-1 and NIfTI-2, in one file or as a .hdr with its .img, and Analyze 7.5, whose header NIfTI-1 extends.
#include <fmt/format.h>

#include <filesystem>
#include <map>

#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/raw/raw_array.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// The two versions have the same fields, in other places and widths.
class NiftiHeader {
 public:
  NiftiHeader(std::string_view head, bool second, bool big_endian)
      : head_(head), second_(second), big_endian_(big_endian) {}

  std::int64_t dim(std::size_t i) const {
    return second_ ? field<std::int64_t>(16 + 8 * i) : field<std::int16_t>(40 + 2 * i);
  }
  int datatype() const { return field<std::int16_t>(second_ ? 12 : 70); }
  double pixdim(std::size_t i) const { return real(76, 104, i); }
  double voxel_offset() const {
    return second_ ? static_cast<double>(field<std::int64_t>(168)) : field<float>(108);
  }
  double slope() const { return real(112, 176); }
  double intercept() const { return real(116, 184); }
  bool big_endian() const { return big_endian_; }

  std::string unit() const {
    const int code = (second_ ? field<std::int32_t>(500) : field<std::uint8_t>(123)) & 7;
    return code == 1 ? "meter" : code == 2 ? "millimeter" : code == 3 ? "micrometer" : "";
  }

  /// The sform if there is one, else the qform. But some writers leave an sform of unit steps beside the real
  /// sizes.
  std::optional<Transform> transform() const {
    const auto code = [&](std::size_t i) {
      return second_ ? field<std::int32_t>(344 + 4 * i) : field<std::int16_t>(252 + 2 * i);
    };
    if (code(0) <= 0 && code(1) <= 0) return std::nullopt;
    const bool by_sform = code(1) > 0 && (code(0) <= 0 || !sform_lacks_the_sizes());
    const double b = real(256, 352, 0);
    const double c = real(256, 352, 1);
    const double d = real(256, 352, 2);
    const double a = std::sqrt(std::max(1 - b * b - c * c - d * d, 0.0));
    const std::array<std::array<double, 3>, 3> rotation{
        {{a * a + b * b - c * c - d * d, 2 * (b * c - a * d), 2 * (b * d + a * c)},
         {2 * (b * c + a * d), a * a + c * c - b * b - d * d, 2 * (c * d - a * b)},
         {2 * (b * d - a * c), 2 * (c * d + a * b), a * a + d * d - b * b - c * c}}};
    Transform transform{};
    for (std::size_t row = 0; row < kAxes; ++row) {
      for (std::size_t column = 0; column < kAxes; ++column) {
        const double step = std::abs(pixdim(column + 1)) * (column == 2 && pixdim(0) < 0 ? -1 : 1);
        transform[2 - row][2 - column] =
            by_sform ? real(280, 400, 4 * row + column) : rotation[row][column] * step;
      }
      transform[2 - row][kAxes] = by_sform ? real(280, 400, 4 * row + 3) : real(268, 376, row);
    }
    return transform;
  }

 private:
  bool sform_lacks_the_sizes() const {
    const auto is_one = [](double length) { return std::abs(length - 1) < 1e-4; };
    bool sizes_given = false;
    for (std::size_t i = 0; i < kAxes; ++i) {
      if (!is_one(std::hypot(real(280, 400, i), real(280, 400, 4 + i), real(280, 400, 8 + i))) ||
          pixdim(i + 1) == 0)
        return false;
      sizes_given = sizes_given || !is_one(std::abs(pixdim(i + 1)));
    }
    return sizes_given;
  }

  template <class Number>
  Number field(std::size_t at) const {
    return header_field<Number>(head_, at, big_endian_);
  }
  double real(std::size_t first, std::size_t second, std::size_t i = 0) const {
    return second_ ? field<double>(second + 8 * i) : field<float>(first + 4 * i);
  }

  std::string_view head_;
  bool second_;
  bool big_endian_;
};

/// x is fastest, then y, z, time and the components of a vector. Those of a colour come before x.
RawLayout nifti_layout(const NiftiHeader& header, const std::string& unit) {
  const std::map<int, const char*> types{{2, "u1"},     {4, "i2"},     {8, "i4"},    {16, "f4"},
                                         {32, "c8"},    {64, "f8"},    {128, "u1"},  {256, "i1"},
                                         {512, "u2"},   {768, "u4"},   {1024, "i8"}, {1280, "u8"},
                                         {1536, "f16"}, {1792, "c16"}, {2304, "u1"}};
  const auto type = types.find(header.datatype());
  if (type == types.end())
    throw Error(ErrorCode::unsupported, fmt::format("NIfTI datatype {} is not supported", header.datatype()));
  const std::int64_t rank = header.dim(0);
  if (rank < 1 || rank > 7)
    throw Error(ErrorCode::unreadable, fmt::format("its header gives it {} axes", rank));
  RawLayout layout{
      {}, stored_type(fmt::format("{}{}", header.big_endian() ? '>' : '<', type->second)), {}, {}};
  const std::array names{"x", "y", "z", "t", "c", "v", "w"};
  for (auto i = static_cast<std::size_t>(std::max<std::int64_t>(rank, kAxes)); i > 0; --i) {
    const std::int64_t length = std::cmp_less_equal(i, rank) ? header.dim(i) : 1;
    if (length < 1)
      throw Error(ErrorCode::unreadable, fmt::format("its header gives axis {} a length of {}", i, length));
    if (i > kAxes && length == 1) continue;
    layout.shape.push_back(static_cast<std::uint64_t>(length));
    layout.axes.push_back({names[i - 1], std::abs(header.pixdim(i)), 0, unit});
  }
  if (type->first == 128 || type->first == 2304) {
    layout.shape.push_back(type->first == 128 ? 3 : 4);
    layout.axes.push_back({"c"});
  }
  return layout;
}

/// The other file of a pair, compressed or not. Empty if there is none.
std::string partner_of(std::filesystem::path path, const char* own, const char* other) {
  if (const std::string ending = lower_case(path.extension().string()); ending == ".gz" || ending == ".bz2")
    path.replace_extension();
  if (lower_case(path.extension().string()) != own) return "";
  std::string upper = other;
  std::ranges::transform(upper, upper.begin(), [](char letter) {
    return letter == '.' ? letter : static_cast<char>(letter - 'a' + 'A');
  });
  for (const std::string& ending :
       {std::string(other), upper, std::string(other) + ".gz", std::string(other) + ".bz2"}) {
    std::error_code absent;
    if (std::string name = std::filesystem::path(path).replace_extension().concat(ending);
        std::filesystem::exists(name, absent))
      return name;
  }
  return "";
}

}  // namespace

std::optional<Source> open_nifti(const Opening& opening, const FileHead& start) {
  std::string data = opening.spec.path;
  std::string_view head = start.bytes;
  std::string paired_head;
  if (const std::string header = partner_of(data, ".img", ".hdr"); !header.empty()) {
    opening.files.add_header(header);
    head = paired_head = FileHead(header, 540).bytes;
  }
  if (head.size() < 348) return std::nullopt;
  const bool big_endian = head[0] == 0;
  const auto size = header_field<std::int32_t>(head, 0, big_endian);
  if ((size != 348 && size != 540) || std::cmp_less(head.size(), size)) return std::nullopt;
  const std::string_view magic = head.substr(size == 348 ? 344 : 4, 2);
  const std::string_view version = head.substr(size == 348 ? 346 : 6, 2);
  const bool signed_as_nifti =
      (magic == "n+" || magic == "ni") && version[0] >= '1' && version[0] <= '9' && version[1] == 0;
  // An MRC file starts with its number of columns.
  if (!signed_as_nifti && paired_head.empty() && is_mrc(opening.spec.path, head)) return std::nullopt;
  const bool analyze = !signed_as_nifti;
  if (analyze && size != 348) return std::nullopt;
  std::optional<PackedStream> stream = start.stream;
  if ((analyze || magic == "ni") && paired_head.empty()) {
    data = partner_of(data, ".hdr", ".img");
    if (data.empty())
      throw Error(ErrorCode::not_found,
                  fmt::format("it is {} header, and the .img file of the same name is missing",
                              analyze ? "an Analyze" : "a NIfTI"));
    opening.files.add_part(data);
    stream = as_stream(packing_of(read_head(data, 16)));
  }

  const NiftiHeader header(head, size == 540, big_endian);
  // Where NIfTI has its intent, Analyze has the name of a unit. Nearly all leave that empty, and mean
  // millimeters.
  const std::string named_unit(head.substr(56, std::min<std::size_t>(head.find('\0', 56) - 56, 4)));
  RawLayout layout = nifti_layout(header, !analyze                      ? header.unit()
                                          : unit_length(named_unit) > 0 ? named_unit
                                                                        : "millimeter");
  if (std::clamp(header.voxel_offset(), 0.0, 1e15) != header.voxel_offset())
    throw Error(ErrorCode::unreadable, "its vox_offset is impossible");
  // Some writers leave it 0, for voxels that follow the header.
  const auto offset = std::max<std::int64_t>(static_cast<std::int64_t>(header.voxel_offset()),
                                             !analyze && magic == "n+" ? size + 4 : 0);
  layout.parts = {{data, offset, stream}};
  Source source = open_raw(opening,
                           analyze       ? "Analyze"
                           : size == 540 ? "NIfTI-2"
                                         : "NIfTI-1",
                           std::move(layout));
  if (analyze) {
    source.info.note = "Analyze does not say which side is left, so its sides are unknown.";
  } else if (const auto transform = header.transform()) {
    set_transform(source.info, *transform, header.unit(), "RAS");
  }
  // Colours are never scaled. SPM keeps Analyze's scale in the same fields.
  if (header.datatype() != 128 && header.datatype() != 2304)
    set_value_scaling(source.info, header.slope(), header.intercept());
  return source;
}

}  // namespace brickcache
