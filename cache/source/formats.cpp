#include "cache/source/formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cache/store/gzip_stream.h"
#include "util/text.h"

namespace brickcache {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kHeadBytes = 16384;

/// After a user block, the signature is at 512 bytes or a double of that.
bool is_hdf5(const std::string& path) {
  const auto file = open_bytes(path);
  std::array<char, 8> bytes{};
  for (std::uint64_t at = 0; at + bytes.size() <= file->size(); at = std::max<std::uint64_t>(2 * at, 512)) {
    file->read(at, std::as_writable_bytes(std::span(bytes)));
    if (std::string_view(bytes.data(), bytes.size()) == "\x89HDF\r\n\x1a\n") return true;
  }
  return false;
}

void refuse_known_formats(std::string_view head) {
  constexpr const char* kClassic =
      "MINC 1 (mincconvert -2 converts it) or other classic NetCDF (nccopy -k nc4 does)";
  const std::array<std::pair<std::string_view, const char*>, 6> known{{{"CDF\x01"sv, kClassic},
                                                                       {"CDF\x02"sv, kClassic},
                                                                       {"\x0e\x03\x13\x01"sv, "HDF4"},
                                                                       {"PK\x03\x04"sv, "a ZIP archive"},
                                                                       {"ZISRAW"sv, "Zeiss CZI"},
                                                                       {"\x93NUMPY"sv, "a NumPy file"}}};
  for (const auto& [signature, name] : known) {
    if (head.starts_with(signature))
      throw Error(ErrorCode::unsupported, fmt::format("it is {}, which is not supported", name));
  }
  if (head.size() > 132 && head.substr(128, 4) == "DICM")
    throw Error(ErrorCode::unsupported, "it is DICOM, which is not supported");
}

Source open_file(const Opening& opening) {
  const std::string& path = opening.spec.path;
  opening.files.add_header(path);
  if (!opening.spec.shape.empty() || !opening.spec.dtype.empty()) return open_bare_raw(opening);
  std::string head = read_head(path, kHeadBytes);
  if (head.empty()) throw Error(ErrorCode::unsupported, "it is empty");
  if (head.starts_with("II*\0"sv) || head.starts_with("MM\0*"sv) || head.starts_with("II+\0"sv) ||
      head.starts_with("MM\0+"sv))
    return open_tiff(opening);
  if (lower_case(without_bom(head).substr(0, 4)) == "nrrd") return open_nrrd(opening);
  if (const bool hdf5 = is_hdf5(path); hdf5 || head.find("<SpimData") != std::string::npos) {
    opening.before_libhdf5();
    return hdf5 ? open_hdf5(opening) : open_bdv_xml(opening);
  }
  const bool gzipped = head.starts_with("\x1f\x8b\x08");
  if (gzipped) head = read_gzip_head(path, kHeadBytes);
  if (auto source = open_nifti(opening, head, gzipped)) return std::move(*source);
  if (auto source = open_mrc(opening, head, gzipped)) return std::move(*source);
  refuse_known_formats(head);
  throw Error(ErrorCode::unsupported,
              "it is not HDF5, BigDataViewer XML, Zarr, TIFF, NRRD, NIfTI or MRC. For bare voxels, give "
              "--shape and --dtype");
}

}  // namespace

void prepare_formats() {
  prepare_hdf5();
}

Source open_source(const Opening& opening) {
  namespace fs = std::filesystem;
  const fs::path path = opening.spec.path;
  if (is_url(opening.spec.path)) return open_zarr(opening);
  std::error_code shows_later;
  const std::array zarr_names{"zarr.json", ".zarray", ".zgroup", ".zattrs"};
  if (std::ranges::count(zarr_names, path.filename().string()) > 0) {
    VolumeSpec folder = opening.spec;
    folder.path = path.parent_path();
    return open_zarr({folder, opening.files, opening.scratch, opening.found});
  }
  if (!fs::is_directory(path, shows_later)) return open_file(opening);
  const bool zarr =
      std::ranges::any_of(zarr_names, [&](const char* name) { return fs::exists(path / name, shows_later); });
  return zarr ? open_zarr(opening) : open_tiff_folder(opening);
}

void refuse_array_name(const VolumeSpec& spec) {
  if (!spec.array.empty())
    throw Error(ErrorCode::not_found, "it has one array, with no name: leave out --array");
}

std::size_t choose_array(const std::vector<std::string>& names, const std::string& wanted) {
  const auto found = std::ranges::find(names, wanted);
  if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  if (wanted.empty() && names.size() == 1) return 0;
  const auto listing =
      fmt::format("{}", fmt::join(std::span(names).first(std::min<std::size_t>(names.size(), 20)), "\n  "));
  if (names.empty()) throw Error(ErrorCode::not_found, "it has no array");
  if (wanted.empty()) {
    throw Error(ErrorCode::ambiguous,
                fmt::format("it has {} arrays, so choose one with --array:\n  {}", names.size(), listing));
  }
  throw Error(ErrorCode::not_found,
              fmt::format("it has no array named {}. It holds:\n  {}", wanted, listing));
}

}  // namespace brickcache
