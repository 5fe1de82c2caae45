// VTK's ImageData, .vti. Its arrays lie at the points of a grid, or in the cells between them.
#include <fmt/format.h>

#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/source/header_text.h"
#include "cache/source/raw/raw_array.h"
#include "cache/source/vtk/data_array.h"
#include "cache/source/vtk/outline.h"
#include "util/text.h"

namespace brickcache {
namespace {

std::vector<double> vtk_numbers(pugi::xml_node node, const char* name, const char* usual, std::size_t count) {
  std::vector<double> numbers = numbers_in(node.attribute(name).as_string(usual), name);
  if (numbers.size() != count)
    throw Error(ErrorCode::unreadable,
                fmt::format("its {} has {} numbers, not {}", name, numbers.size(), count));
  return numbers;
}

std::vector<Codec> vtk_compressor(const std::string& name) {
  if (name.empty()) return {};
  if (name == "vtkZLibDataCompressor") return {{Codec::Kind::zlib, "zlib"}};
  if (name == "vtkLZMADataCompressor") return {{Codec::Kind::xz, "xz"}};
  if (name == "vtkLZ4DataCompressor") return {{Codec::Kind::lz4, "lz4"}};
  throw Error(ErrorCode::unsupported,
              fmt::format("the compressor '{}' is not supported", name.substr(0, 80)));
}

bool is_in_cells(pugi::xml_node array) {
  return std::string_view(array.parent().name()) == "CellData";
}

/// Without a name, the only one, or else the only one that is marked as the scalars.
pugi::xml_node choose_vtk_array(const Opening& opening, pugi::xml_node piece, VolumeInfo& info) {
  std::vector<pugi::xml_node> arrays;
  std::vector<std::string> scalars;
  for (const char* kind : {"PointData", "CellData"}) {
    for (const pugi::xml_node array : piece.child(kind).children("DataArray")) {
      std::string name = array.attribute("Name").value();
      const bool marked = name == piece.child(kind).attribute("Scalars").value();
      if (!array.attribute("TimeStep").empty())
        name += fmt::format("@{}", array.attribute("TimeStep").value());
      if (name.empty() || name.size() > 400 || std::ranges::count(info.arrays, name) > 0)
        name = fmt::format("{}/{}", kind, arrays.size());
      if (marked) scalars.push_back(name);
      arrays.push_back(array);
      info.arrays.push_back(name);
      if (arrays.size() > 10'000) throw Error(ErrorCode::over_limit, "it has more than 10,000 arrays");
    }
  }
  opening.found(info.arrays);
  const std::string& wanted = opening.spec.array;
  const std::size_t index =
      choose_array(info.arrays, wanted.empty() && scalars.size() == 1 ? scalars[0] : wanted);
  info.spec.array = info.arrays[index];
  return arrays[index];
}

void find_vtk_voxels(const Opening& opening, const VtkOutline& outline, pugi::xml_node array,
                     RawLayout& layout) {
  const pugi::xml_node root = outline.document.child("VTKFile");
  const std::string format = lower_case(array.attribute("format").value());
  const bool appended = format == "appended";
  if (appended ? outline.appended_offset == 0
               : array.text().empty() || (format != "ascii" && format != "binary"))
    throw Error(ErrorCode::unreadable, "its array has no data, or none in a format that VTK has");
  const std::int64_t offset =
      appended ? integer_in(array.attribute("offset").value(), "offset") : array.text().as_llong();
  if (offset < 0 || offset > INT64_MAX / 2)
    throw Error(ErrorCode::unreadable, "its array's offset is impossible");
  const VtkDataArray data{
      opening.spec.path,
      offset + (appended ? outline.appended_offset : 0),
      !appended || lower_case(root.child("AppendedData").attribute("encoding").value()) != "raw",
      lower_case(root.attribute("byte_order").value()) == "bigendian",
      lower_case(root.attribute("header_type").value()) == "uint64" ? 8U : 4U,
      vtk_compressor(root.attribute("compressor").value())};
  RawPart& part = layout.parts.emplace_back(RawPart{data.path});
  if (format == "ascii") {
    part.stream = {Packing::text, data.offset, layout.stored.type};
    return;
  }
  layout.stored.big_endian = data.big_endian && layout.stored.width() > 1;
  const std::uint64_t bytes = bytes_in(layout.shape, layout.stored.width());
  if (!data.base64 && data.compressor.empty()) {
    part.offset = static_cast<std::int64_t>(data.plain_offset(bytes, opening.files));
    return;
  }
  layout.decode = [data, bytes, &files = opening.files] { return data.open(bytes, files); };
  layout.codec = data.compressor.empty() ? "base64" : names_of(data.compressor);
}

}  // namespace

Source open_vti(const Opening& opening) {
  const VtkOutline outline(opening.spec.path);
  const pugi::xml_node root = outline.document.child("VTKFile");
  const pugi::xml_node image = root.child("ImageData");
  const pugi::xml_node piece = image.child("Piece");
  if (piece.empty() || !piece.next_sibling("Piece").empty()) {
    throw Error(
        ErrorCode::unsupported,
        fmt::format("it is VTK's {:.80}, not ImageData in one piece: ParaView's Resample To Image makes that",
                    piece.empty() ? root.attribute("type").value() : "ImageData in several pieces"));
  }
  VolumeInfo chosen;
  const pugi::xml_node array = choose_vtk_array(opening, piece, chosen);
  const std::vector<double> extent = vtk_numbers(piece, "Extent", "", 6);
  const std::vector<double> origin = vtk_numbers(image, "Origin", "0 0 0", 3);
  const std::vector<double> steps = vtk_numbers(image, "Spacing", "1 1 1", 3);
  const std::vector<double> directions = vtk_numbers(image, "Direction", "1 0 0 0 1 0 0 0 1", 9);

  RawLayout layout{{}, stored_type(lower_case(array.attribute("type").value())), {}, {}};
  Transform transform{};
  for (std::size_t axis = kAxes; axis-- > 0;) {
    const double cells = extent[2 * axis + 1] - extent[2 * axis];
    if (std::clamp(std::floor(cells), 0.0, 1e12) != cells)
      throw Error(ErrorCode::unreadable, "its Extent is empty or impossible");
    const bool between = is_in_cells(array) && cells > 0;
    layout.shape.push_back(static_cast<std::uint64_t>(cells) + (between ? 0 : 1));
    layout.axes.push_back({std::string(1, "xyz"[axis])});
    transform[2 - axis][kAxes] += origin[axis];
    for (std::size_t row = 0; row < kAxes; ++row) {
      transform[2 - row][2 - axis] = directions[3 * row + axis] * steps[axis];
      transform[2 - row][kAxes] += transform[2 - row][2 - axis] * (extent[2 * axis] + (between ? 0.5 : 0));
    }
  }
  if (const std::uint64_t components =
          size_in(array.attribute("NumberOfComponents").as_string("1"), "NumberOfComponents");
      components > 1) {
    layout.shape.push_back(components);
    layout.axes.push_back({"c"});
  }
  find_vtk_voxels(opening, outline, array, layout);
  VolumeSpec spec = opening.spec;
  spec.array.clear();
  Source source = open_raw({spec, opening.files, opening.scratch}, "VTK ImageData", std::move(layout));
  set_transform(source.info, transform, "");
  source.info.spec.array = chosen.spec.array;
  source.info.arrays = chosen.arrays;
  return source;
}

}  // namespace brickcache
