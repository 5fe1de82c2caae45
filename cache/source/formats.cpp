#include "cache/source/formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "cache/source/bdv_xml.h"
#include "cache/source/dicom/file.h"
#include "cache/source/objects/metadata.h"
#include "cache/source/slices/folder.h"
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

constexpr std::array kZarrNames{"zarr.json", ".zarray", ".zgroup", ".zattrs"};

enum class StoreFormat : std::uint8_t { zarr, n5, precomputed };

StoreOpener opener_for(const std::string& path, const Caller& caller) {
  return [=](Files& files) {
    return is_url(path) ? open_http_store(path, caller, files) : open_folder_store(path, files);
  };
}

Source open_as(StoreFormat format, const Opening& opening, const StoreOpener& store,
               const BdvXml* xml = nullptr) try {
  return format == StoreFormat::zarr ? open_zarr(opening, store)
         : format == StoreFormat::n5 ? open_n5(opening, store, xml)
                                     : open_precomputed(opening, store);
} catch (const nlohmann::json::exception& error) {
  const std::string_view cause = error.what();
  throw Error(ErrorCode::unreadable,
              fmt::format("its {} metadata is damaged:{}",
                          std::array{"Zarr", "N5", "precomputed"}.at(static_cast<std::size_t>(format)),
                          cause.substr(cause.find(']') + 1, 400)));
}

/// By the metadata at its root, or that of a dataset near it. Other programs have files named info and
/// attributes.json too.
std::optional<StoreFormat> format_in(const StoreOpener& open_store, const std::string& array,
                                     bool with_zarr) {
  Files searched;
  const auto store = open_store(searched);
  const auto has = [&](const std::string& key, std::string_view words) {
    const Object object = std::move(store->fetch({{key, kMaxMetadataBytes}})[0]);
    const std::string text = object.text();
    if (words.empty()) return object.stamp != kAbsent || bool(object.error);
    return std::ranges::any_of(
        words_of(words), [&](const std::string& word) { return text.find('"' + word) != std::string::npos; });
  };
  if (with_zarr && std::ranges::any_of(kZarrNames, [&](const char* name) { return has(name, ""); }))
    return StoreFormat::zarr;
  if (has("info", "scales neuroglancer_")) return StoreFormat::precomputed;
  std::vector<std::string> groups{"", "s0/", "c0/s0/", "setup0/"};
  if (!array.empty()) groups.push_back(prefix_of(array));
  const auto is_n5 = [&](const std::string& group) {
    return has(group + "attributes.json", "n5\" blockSize downsamplingFactors");
  };
  return std::ranges::any_of(groups, is_n5) ? std::optional(StoreFormat::n5) : std::nullopt;
}

/// Most are Zarr, which so waits for no other answers.
Source open_url(const Opening& opening) {
  const StoreOpener store = opener_for(opening.spec.path, opening.caller);
  try {
    return open_as(StoreFormat::zarr, opening, store);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found && error.code() != ErrorCode::denied) throw;
    const auto format = format_in(store, opening.spec.array, false);
    if (!format) throw;
    return open_as(*format, opening, store);
  }
}

Source open_zip(const Opening& opening) {
  if (lower_case(opening.spec.path).ends_with(".npz"))
    throw Error(ErrorCode::unsupported,
                "it is a NumPy .npz archive, which is not supported: unzip it, and open a .npy file");
  const StoreOpener store = zip_store_opener(opening.spec.path);
  const auto format = format_in(store, opening.spec.array, true);
  if (!format)
    throw Error(ErrorCode::unsupported,
                "it is a ZIP archive, but not of a Zarr, an N5 or a precomputed volume: unzip it");
  return open_as(*format, opening, store);
}

Source open_bdv_xml(const Opening& opening) {
  refuse_array_name(opening.spec);
  const BdvXml xml(opening.spec.path, opening.files);
  if (xml.format == "bdv.n5") return open_as(StoreFormat::n5, opening, opener_for(xml.data_path, {}), &xml);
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

/// A group need have no attributes, or none of N5's own.
bool is_in_n5(const std::string& folder) {
  return (folder + "/").find(".n5/") != std::string::npos ||
         stamp_of_file(folder + "/attributes.json") != kAbsent;
}

/// A stray picture does not hide the slices that it lies among.
std::optional<Source> open_slices(const Opening& opening) {
  std::vector<std::string> tiffs;
  std::vector<std::string> pngs;
  std::vector<std::string> others;
  for (const std::string& path : list_folder(opening.spec.path)) {
    const std::string ending = lower_case(std::filesystem::path(path).extension().string());
    (ending == ".tif" || ending == ".tiff" ? tiffs : ending == ".png" ? pngs : others).push_back(path);
  }
  std::vector<std::string> dicoms = dicom_among(others);
  const bool has_index = std::erase_if(dicoms, [](const std::string& path) {
                           return path.find("/DICOMDIR", path.rfind('/')) != std::string::npos;
                         }) > 0;
  if (dicoms.size() > tiffs.size() && dicoms.size() >= pngs.size()) return open_dicom_folder(opening, dicoms);
  // A disc has a logo beside its folders.
  if (tiffs.size() <= (has_index ? 3 : 0) && pngs.size() <= 3 && !is_in_n5(opening.spec.path)) {
    dicoms = dicom_among(list_tree(opening.spec.path));
    if (dicoms.size() > pngs.size()) return open_dicom_folder(opening, dicoms);
  }
  if (!tiffs.empty() && pngs.size() <= 2 * tiffs.size())
    return open_tiff_slices(opening, in_slice_order(tiffs));
  if (!pngs.empty()) return open_png_slices(opening, in_slice_order(pngs));
  return std::nullopt;
}

Source open_folder(const Opening& opening) {
  const StoreOpener store = opener_for(opening.spec.path, {});
  if (const auto format = format_in(store, opening.spec.array, true)) return open_as(*format, opening, store);
  if (auto source = open_slices(opening)) return std::move(*source);
  if (is_in_n5(opening.spec.path)) return open_as(StoreFormat::n5, opening, store);
  if (stamp_of_file(opening.spec.path + "/info") != kAbsent)
    return open_as(StoreFormat::precomputed, opening, store);
  throw Error(
      ErrorCode::unsupported,
      "it is a folder with no Zarr, N5 or precomputed volume in it, and no TIFF, PNG or DICOM slices");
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
  const std::string name = path.filename();
  if (std::ranges::count(kZarrNames, name) == 0 &&
      ((name != "attributes.json" && name != "info") || !opening.spec.shape.empty()))
    return open_file(opening);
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
