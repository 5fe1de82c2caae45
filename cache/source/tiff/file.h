// One TIFF file, through libtiff.
#pragma once

#include <string>
#include <vector>

#include "cache/codec/buffer.h"
#include "cache/source/source.h"
#include "cache/source/tiff/pages.h"
#include "util/handle.h"

struct tiff;

namespace brickcache {

/// What pages must have in common to make a volume.
struct PageFormat {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::uint16_t samples = 1;
  StoredType stored;         ///< In native byte order, as libtiff gives it.
  unsigned packed_bits = 0;  ///< Of a sample that is not whole bytes, and is widened to `stored`.

  friend bool operator==(const PageFormat&, const PageFormat&) = default;
};

std::string to_string(const PageFormat& format);

class TiffFile {
 public:
  using SharedPages = std::shared_ptr<const TiffPages>;

  /// At its first page. Another that has walked this file may give its `pages`.
  explicit TiffFile(const std::string& path, SharedPages pages = nullptr);
  const SharedPages& known_pages() const { return pages_; }

  const std::string& path() const { return path_; }

  /// Without thumbnails, unless they are asked for. It walks the file the first time.
  const std::vector<std::uint64_t>& pages(bool with_thumbnails = false);

  /// To the page at this offset or, if `level` is not 0, to one of its smaller copies.
  void go_to(std::uint64_t page, std::size_t level = 0);

  // Of the present page.
  std::uint64_t present_page() const;
  PageFormat format() const;
  std::string description() const;
  std::string codec() const;
  std::size_t smaller_copies() const;

  /// The height and width of a strip or a tile.
  VoxelCoord piece_shape() const;

  /// The size of a pixel along y and x; NaN if it is not given.
  std::array<double, 2> pixel_size() const;
  std::string pixel_unit() const;

  /// Where the voxels start, and their byte order, if they are not compressed.
  std::optional<std::uint64_t> raw_offset() const;
  bool big_endian() const;

  /// True if each sample is a plane of its own.
  bool planar() const;

  /// What GDAL's tag says marks no data, or NaN.
  double no_data() const;

  /// One sample of each pixel of `region`, which is one plane of the tile.
  void read(std::uint16_t sample, const VoxelBox& region, const VoxelView& tile, Files& files);

  /// The same, as `Array::hand_over` does.
  bool hand_over(std::uint16_t sample, const VoxelBox& region, TilePacker& packer, Files& files);

  /// What a strip or tile is compressed with, if nothing else is needed to decode it.
  std::optional<Codec> only_codec() const;

 private:
  /// A strip or a tile, and its part of a region.
  struct Piece {
    std::uint32_t index = 0;
    VoxelBox box;
    std::int64_t bytes = 0;
    VoxelBox part;
    std::int64_t first = 0;  ///< Where that starts in the decoded bytes.
    VoxelCoord strides;
    std::uint64_t offset = 0;
    std::uint64_t stored_bytes = 0;
  };

  void for_each_piece(std::uint16_t sample, const VoxelBox& region, Files& files,
                      const std::function<void(const Piece&)>& visit);
  bool may_be_unwritten(std::uint32_t piece) const;
  void fill_unwritten_piece(Bytes piece);
  [[noreturn]] void fail(const std::string& action) const;

  std::string path_;
  SharedPages pages_;
  Handle<tiff*> tiff_;
};

}  // namespace brickcache
