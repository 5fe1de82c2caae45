// The formats. docs/formats.md says what is read from each.
#pragma once

#include <string_view>

#include "cache/source/source.h"

namespace brickcache {

void prepare_hdf5();
Source open_hdf5(const Opening& opening);
Source open_bdv_xml(const Opening& opening);
Source open_zarr(const Opening& opening);
Source open_tiff(const Opening& opening);
Source open_tiff_folder(const Opening& opening);
Source open_nrrd(const Opening& opening);
Source open_bare_raw(const Opening& opening);

/// These take the start of the file, unpacked if it is `gzipped`, and give nothing unless it is theirs.
std::optional<Source> open_nifti(const Opening& opening, std::string_view head, bool gzipped);
std::optional<Source> open_mrc(const Opening& opening, std::string_view head, bool gzipped);

bool is_mrc(const std::string& path, std::string_view head);

/// For a file that has one array and no name for it.
void refuse_array_name(const VolumeSpec& spec);

/// Throws `ambiguous` with the choices if `wanted` is empty and there are several, or `not_found`.
std::size_t choose_array(const std::vector<std::string>& names, const std::string& wanted);

}  // namespace brickcache
