// What programs mean by the pages of their TIFF files. Each takes the file at its first page.
#pragma once

#include "cache/source/formats.h"
#include "cache/source/tiff/stack.h"
#include "cache/source/tiff/tags.h"

namespace brickcache {

Source open_ome_tiff(const Opening& opening, const std::string& xml);

/// The file that has the OME-XML in this one's stead, or "".
std::string ome_metadata_file(const std::string& path, const std::string& xml);

bool is_imagej(const std::string& description);
Source open_imagej_tiff(const Opening& opening, TiffFile& file, const std::string& description);

/// Gives a stack of slices ImageJ's spacing, unit and origin. Returns how many planes the description has.
std::uint64_t measure_as_imagej(TiffStack& stack, const TiffFile& file, const std::string& description);

/// How many planes tifffile's note on the present page speaks of. 0 if there is none that fits the page.
std::uint64_t noted_planes(const TiffFile& file);

/// These give nothing unless the file has their layout.
std::optional<Source> open_noted_tiff(const Opening& opening, TiffFile& file);
std::optional<TiffStack> scanimage_stack(TiffFile& file, const TiffTags& tags);
std::optional<TiffStack> lsm_stack(TiffFile& file, const TiffTags& tags);

/// Throws `unsupported` if the file is signed by a program whose pages may be anything but slices.
void refuse_vendor_layouts(TiffFile& file, const TiffTags& tags);

inline constexpr std::uint16_t kDescriptionTag = 270;

/// The caller's way past a layout that is in doubt, and the refusal that names it.
bool wants_pages_as_slices(const VolumeSpec& spec, const TiffFile& file);
Error doubt_about_pages(ErrorCode code, const std::string& doubt, const TiffFile& file);

}  // namespace brickcache
