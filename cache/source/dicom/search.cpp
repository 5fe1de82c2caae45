#include "cache/source/dicom/search.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "cache/store/byte_streams.h"
#include "util/handle.h"
#include "util/os/thread_team.h"
#include "util/text.h"

namespace brickcache {

std::vector<std::string> dicom_among(const std::vector<std::string>& paths) {
  const auto pattern_of = [](const std::filesystem::path& path) {
    std::string name = path.filename();
    std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
    return (path.parent_path() / name).string();
  };
  std::vector<std::string> found;
  std::vector<std::string> others;
  std::set<std::string> patterns;
  for (const std::string& path : paths) {
    std::error_code broken;
    const std::filesystem::file_status status = std::filesystem::status(path, broken);
    if (exists(status) && !is_regular_file(status)) continue;
    const std::string name = lower_case(path);
    const bool named_so = name.ends_with(".dcm") || name.ends_with(".ima") || name.ends_with(".dcm.gz");
    const bool taken = named_so || is_dicom_file(path);
    (taken ? found : others).push_back(path);
    if (taken) patterns.insert(pattern_of(path));
  }
  // One that is empty, damaged or lost is still missed if it is named like the rest.
  std::ranges::copy_if(others, std::back_inserter(found),
                       [&](const std::string& path) { return patterns.contains(pattern_of(path)); });
  return found;
}

bool is_dicom_file(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) && ::access(path.c_str(), R_OK) == 0 &&
         is_dicom(read_head(path, kDicomHeadBytes));
}

std::vector<SharedFile> read_dicom_files(std::vector<std::string> paths) {
  constexpr std::size_t kFilesInTask = 16;
  std::ranges::sort(paths);
  std::vector<SharedFile> files(paths.size());
  dicom_library();
  // GDCM allocates whatever a damaged length says. That is to fail the file, and not to end the reader.
  const Handle<std::new_handler> handler(std::set_new_handler(nullptr),
                                         [](std::new_handler usual) { std::set_new_handler(usual); });
  ThreadTeam().for_each(paths.size(), kFilesInTask,
                        [&](std::size_t i) { files[i] = DicomFile::read(paths[i]); });
  return files;
}

}  // namespace brickcache
