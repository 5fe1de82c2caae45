#include <fmt/format.h>

#include "tools/cli/commands.h"
#include "tools/common/output_file.h"
#include "tools/common/terminal_text.h"
#include "tools/harness/synthetic.h"

namespace brickcache {

void run_generate(VoxelCoord shape, const std::string& output) {
  constexpr std::int64_t kLongestAxis = 65536;
  if (std::min({shape.z, shape.y, shape.x}) < 1 || std::max({shape.z, shape.y, shape.x}) > kLongestAxis) {
    throw Error(ErrorCode::bad_request,
                fmt::format("each axis of --shape must be from 1 to {}", kLongestAxis));
  }
  // An HDF5 file at that path is more likely someone's data than an earlier demo.
  if (std::filesystem::exists(output))
    throw Error(ErrorCode::bad_request, output + " exists: remove it first");
  OutputFile file(output, 0);
  write_volume(file.temporary_path(), shape, foam_pattern(shape), Compression::shuffle_gzip);
  file.commit();
  fmt::print("Wrote {}: {} uint16 voxels, {} in a file of {}.\n", terminal_text(output), shape_text(shape),
             size_text(2 * static_cast<std::uint64_t>(shape.product())),
             size_text(std::filesystem::file_size(output)));
}

}  // namespace brickcache
