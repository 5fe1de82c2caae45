// Finding the DICOM files among others, and reading their headers.
#pragma once

#include "cache/source/dicom/file.h"

namespace brickcache {

using SharedFile = std::shared_ptr<const DicomFile>;

bool is_dicom_file(const std::string& path);

/// Those that are DICOM, or should be by their names.
std::vector<std::string> dicom_among(const std::vector<std::string>& paths);

/// In the order of their paths.
std::vector<SharedFile> read_dicom_files(std::vector<std::string> paths);

}  // namespace brickcache
