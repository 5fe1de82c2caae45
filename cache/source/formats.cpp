#include "cache/source/formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cache/source/bdv_xml.h"
#include "cache/source/containers.h"
#include "cache/source/dicom/search.h"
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

Source open_bdv_xml(const Opening& opening) {
  refuse_array_name(opening.spec);
  const BdvXml xml(opening.spec.path, opening.files);
  if (xml.format == "bdv.n5") return open_bdv_n5(opening, xml);
  if (xml.format != "bdv.hdf5")
    throw Error(
        ErrorCode::unsupported,
        fmt::format("the BigDataViewer format '{:.80}' is not supported: only bdv.hdf5 and bdv.n5 are",
                    xml.format));
  opening.before_libhdf5();
  return open_bdv_hdf5(opening, xml);
}

Source open_file(const Opening& opening) {
  const std::string& path = opening.spec.path;
  opening.files.add_header(path);
  if (!opening.spec.shape.empty() || !opening.spec.dtype.empty()) return open_bare_raw(opening);
  const FileHead start(path, kHeadBytes);
  const std::string_view head = start.stream ? std::string_view() : start.bytes;
  const auto has = [&](std::string_view text) { return head.find(text) != std::string_view::npos; };
  if (head.empty() && !start.stream) throw Error(ErrorCode::unsupported, "it is empty");
  // The preamble of DICOM may be that of a TIFF.
  const std::string name = lower_case(path);
  const bool dicom = is_dicom(start.bytes);
  if (dicom && start.bytes.substr(128, 4) == "DICM" && !name.ends_with(".tif") && !name.ends_with(".tiff"))
    return open_dicom_file(opening);
  if (is_tiff(head)) return open_tiff(opening);
  if (lower_case(without_bom(head).substr(0, 4)) == "nrrd") return open_nrrd(opening);
  if (start.bytes.starts_with("\x93NUMPY")) return open_npy(opening, start);
  if (head.starts_with("\x89PNG")) return open_png_slices(opening, {path});
  if (head.starts_with("PK\x03\x04")) return open_zip(opening);
  if (is_hdf5(path)) {
    opening.before_libhdf5();
    return open_hdf5(opening);
  }
  if (has("<SpimData")) return open_bdv_xml(opening);
  if (has("<VTKFile")) return open_vti(opening);
  if (is_ome(head)) return open_ome_companion(opening);
  for (const auto open : {open_mgh, open_nifti, open_mrc}) {
    if (auto source = open(opening, start)) return std::move(*source);
  }
  if (is_metaimage(head)) return open_metaimage(opening);
  // DICOM from before its signature starts like an MRC file of 8 columns.
  if (dicom) return open_dicom_file(opening);
  refuse_format(path, start);
}

}  // namespace

bool is_tiff(std::string_view head) {
  return head.starts_with("II*\0"sv) || head.starts_with("MM\0*"sv) || head.starts_with("II+\0"sv) ||
         head.starts_with("MM\0+"sv);
}

std::string resolved_path(const std::string& path) {
  if (is_url(path)) return path;
  std::error_code lost;
  const std::filesystem::path given = path;
  const bool keeps_name = std::filesystem::is_symlink(given, lost) && is_dicom_file(path);
  const std::filesystem::path real =
      std::filesystem::canonical(keeps_name ? given.parent_path() : given, lost);
  return lost ? path : (keeps_name ? real / given.filename() : real).string();
}

void prepare_formats() {
  prepare_hdf5();
}

Source open_source(const Opening& opening) {
  if (is_url(opening.spec.path)) return open_url(opening);
  const std::filesystem::path path = opening.spec.path;
  if (std::error_code shows_later; std::filesystem::is_directory(path, shows_later))
    return open_folder(opening);
  if (!is_metadata_name(path.filename()) || !opening.spec.shape.empty()) return open_file(opening);
  VolumeSpec folder = opening.spec;
  folder.path = path.parent_path();
  return open_folder({folder, opening.files, opening.scratch, opening.found});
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
