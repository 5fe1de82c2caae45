// The formats. docs/formats.md says what is read from each.
#pragma once

#include <string_view>

#include "cache/source/source.h"
#include "cache/store/object_store.h"
#include "cache/store/packed_stream.h"

namespace brickcache {

struct BdvXml;

void prepare_hdf5();
Source open_hdf5(const Opening& opening);
Source open_bdv_hdf5(const Opening& opening, const BdvXml& xml);

Source open_zarr(const Opening& opening, const StoreOpener& open_store);
Source open_n5(const Opening& opening, const StoreOpener& open_store, const BdvXml* xml = nullptr);
Source open_precomputed(const Opening& opening, const StoreOpener& open_store);

Source open_tiff(const Opening& opening);
Source open_ome_companion(const Opening& opening);
Source open_tiff_slices(const Opening& opening, const std::vector<std::string>& paths);
Source open_png_slices(const Opening& opening, std::vector<std::string> paths);

Source open_dicom_file(const Opening& opening);
Source open_dicom_folder(const Opening& opening, const std::vector<std::string>& paths);

Source open_nrrd(const Opening& opening);
Source open_metaimage(const Opening& opening);
Source open_vti(const Opening& opening);
Source open_npy(const Opening& opening, const FileHead& start);
Source open_bare_raw(const Opening& opening);

/// These give nothing unless the file is theirs.
std::optional<Source> open_nifti(const Opening& opening, const FileHead& start);
std::optional<Source> open_mrc(const Opening& opening, const FileHead& start);
std::optional<Source> open_mgh(const Opening& opening, const FileHead& start);

bool is_mrc(const std::string& path, std::string_view head);
bool is_metaimage(std::string_view head);
bool is_tiff(std::string_view head);
bool is_ome(std::string_view text);

/// Throws `unsupported`, with the format's name and a tool that converts it if the file is of a known one.
[[noreturn]] void refuse_format(const std::string& path, const FileHead& start);

/// For a file that has one array and no name for it.
void refuse_array_name(const VolumeSpec& spec);

/// Throws `ambiguous` with the choices if `wanted` is empty and there are several, or `not_found`.
std::size_t choose_array(const std::vector<std::string>& names, const std::string& wanted);

}  // namespace brickcache
