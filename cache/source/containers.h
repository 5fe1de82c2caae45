// Finds the format of what is not one file: a folder, a URL, or the members of a ZIP archive.
#pragma once

#include "cache/source/formats.h"

namespace brickcache {

Source open_folder(const Opening& opening);
Source open_url(const Opening& opening);
Source open_zip(const Opening& opening);
Source open_bdv_n5(const Opening& opening, const BdvXml& xml);

/// True for the name of a file that stands for its folder.
bool is_metadata_name(const std::string& name);

}  // namespace brickcache
