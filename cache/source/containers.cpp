#include "cache/source/containers.h"

#include <fmt/format.h>

#include <filesystem>

#include "cache/source/bdv_xml.h"
#include "cache/source/dicom/search.h"
#include "cache/source/objects/metadata.h"
#include "cache/source/slices/folder.h"
#include "util/text.h"

namespace brickcache {
namespace {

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

}  // namespace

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

Source open_bdv_n5(const Opening& opening, const BdvXml& xml) {
  return open_as(StoreFormat::n5, opening, opener_for(xml.data_path, {}), &xml);
}

bool is_metadata_name(const std::string& name) {
  return std::ranges::count(kZarrNames, name) > 0 || name == "attributes.json" || name == "info";
}

}  // namespace brickcache
