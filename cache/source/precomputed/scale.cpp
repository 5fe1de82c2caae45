#include "cache/source/precomputed/scale.h"

#include <fmt/format.h>

#include <charconv>
#include <numeric>

#include "cache/codec/chain.h"
#include "cache/codec/decompress.h"
#include "cache/codec/picture.h"
#include "cache/codec/segmentation.h"
#include "cache/source/chunked.h"
#include "cache/source/objects/metadata.h"
#include "proto/byte_size.h"
#include "proto/tiling.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// CloudVolume compresses the chunks that it writes to a disk, and says how by an ending.
constexpr std::array<std::pair<const char*, Codec::Kind>, 5> kChunkEndings{{{".gz", Codec::Kind::gzip},
                                                                            {".zstd", Codec::Kind::zstd},
                                                                            {".xz", Codec::Kind::xz},
                                                                            {".bz2", Codec::Kind::bzip2},
                                                                            {".br", Codec::Kind::other}}};

VoxelCoord triple_in(const nlohmann::json& list, const char* name, std::int64_t least, std::int64_t most) {
  const auto fits = [&](const nlohmann::json& number) {
    return number.is_number() && number >= least && number <= most &&
           number.get<double>() == std::floor(number.get<double>());
  };
  if (!list.is_array() || list.size() != kAxes || !std::ranges::all_of(list, fits))
    throw Error(ErrorCode::unreadable, fmt::format("its info gives {:.80} as a {}", list.dump(), name));
  return {list[2], list[1], list[0]};
}

class ScaleArray final : public ObjectArray {
 public:
  ScaleArray(std::shared_ptr<ObjectStore> objects, PrecomputedScale scale, const Axes& chosen,
             SharedListing listed)
      : ObjectArray(std::move(objects), scale.shape, scale.chunk, scale.stored, chosen),
        scale_(std::move(scale)),
        grid_{chosen.spatial(scale_.chunk, 1)} {
    codec = scale_.encoding == "raw" ? "none" : scale_.encoding;
    if (scale_.sharding) {
      shards_.emplace(store(), scale_.prefix, *scale_.sharding, grid_.cells_touching(level.box()).hi);
      codec = fmt::format("{}{}+sharding", scale_.encoding, scale_.sharding->gzipped_chunks ? "+gzip" : "");
    } else {
      learn_written(std::move(listed));
    }
  }

 private:
  /// Noise makes a JPEG longer than its pixels, and labels may each need an index as well, padding included.
  std::uint64_t most_encoded_bytes() const {
    const VoxelCoord padded = grid_.step + scale_.label_block;
    return scale_.encoding == "raw"
               ? most_stored_bytes()
               : static_cast<std::uint64_t>(std::min(
                     3 * claimed_bytes(padded, stored.width()) * static_cast<double>(scale_.chunk[0]) +
                         4 * kKiB,
                     0x1p31));
  }

  std::string key_of(const StoredIndex& place) const {
    const VoxelBox box = grid_.cell(axes().spatial(place, 0)) & level.box();
    const VoxelCoord lo = box.lo + scale_.offset;
    const VoxelCoord hi = box.hi + scale_.offset;
    return fmt::format("{}{}-{}_{}-{}_{}-{}", scale_.prefix, lo.x, hi.x, lo.y, hi.y, lo.z, hi.z);
  }

  /// A chunk that is named off the grid would read as zeros, so it is refused.
  bool find_place(std::string_view key, StoredIndex& place) const override {
    if (!key.starts_with(scale_.prefix)) return false;
    std::array<std::int64_t, 6> ends{};
    const char* at = key.begin() + scale_.prefix.size();
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (i > 0 && (at == key.end() || *at++ != (i % 2 == 1 ? '-' : '_'))) return false;
      const auto [end, failure] = std::from_chars(at, key.end(), ends[i]);
      if (failure != std::errc() || ends[i] > kFarthest || ends[i] < -kFarthest) return false;
      at = end;
    }
    const std::string_view ending(at, key.end());
    if (!ending.empty() &&
        std::ranges::none_of(kChunkEndings, [&](const auto& known) { return ending == known.first; }))
      return false;
    const VoxelBox box{VoxelCoord{ends[4], ends[2], ends[0]} - scale_.offset,
                       VoxelCoord{ends[5], ends[3], ends[1]} - scale_.offset};
    if ((box & level.box()).empty()) return false;
    place = place_of((box & level.box()).lo);
    if (const std::string meant = key_of(place); !key.starts_with(meant) && !has_key(meant))
      throw Error(ErrorCode::unreadable,
                  fmt::format("it has a chunk named {}, where its info calls for {}", key, meant));
    return true;
  }

  bool has_key(const std::string& key) const {
    const auto is_there = [&](const std::string& name) {
      return store().fetch({{name, 0, ObjectRequest::Part::range}})[0].stamp != kAbsent;
    };
    return is_there(key) ||
           std::ranges::any_of(kChunkEndings, [&](const auto& known) { return is_there(key + known.first); });
  }

  std::vector<Fetched> fetch(const std::vector<StoredIndex>& places) override {
    std::vector<Fetched> chunks(places.size());
    if (shards_) {
      std::vector<VoxelCoord> cells(places.size());
      std::ranges::transform(places, cells.begin(),
                             [&](const StoredIndex& place) { return axes().spatial(place, 0); });
      auto found = shards_->fetch(cells, most_encoded_bytes());
      std::ranges::transform(found, chunks.begin(), [](auto& chunk) {
        return Fetched{std::move(chunk.first), std::move(chunk.second)};
      });
      return chunks;
    }
    std::vector<std::size_t> sought(places.size());
    std::iota(sought.begin(), sought.end(), 0);
    for (std::size_t tried = 0; !sought.empty(); ++tried) {
      std::vector<ObjectRequest> requests(sought.size());
      std::ranges::transform(sought, requests.begin(), [&](std::size_t i) {
        return ObjectRequest{key_of(places[i]) + (tried == 0 ? "" : kChunkEndings.at(tried - 1).first),
                             most_encoded_bytes()};
      });
      std::vector<Object> objects = store().fetch(requests);
      for (std::size_t i = 0; i < sought.size(); ++i) {
        Fetched& chunk = chunks[sought[i]];
        if (tried > 0) chunk.absent_keys.push_back(chunk.key);
        chunk.key = requests[i].key;
        chunk.object = std::move(objects[i]);
      }
      std::erase_if(
          sought, [&](std::size_t i) { return chunks[i].object.error || chunks[i].object.stamp != kAbsent; });
      // A server that has one under its plain name says by a header how each is compressed.
      has_plain_names_ =
          has_plain_names_ ||
          (tried == 0 && store().remote() &&
           std::ranges::any_of(chunks, [](const Fetched& chunk) { return chunk.object.stamp != kAbsent; }));
      if (has_plain_names_ || tried == kChunkEndings.size()) break;
    }
    return chunks;
  }

  std::vector<Codec> outer_codec(const std::string& key) const {
    if (scale_.sharding && scale_.sharding->gzipped_chunks) return {{Codec::Kind::gzip, "gzip"}};
    if (key.ends_with(".br"))
      throw Error(ErrorCode::unsupported,
                  "Brotli is not supported: CloudVolume's transfer_to compresses it anew");
    const auto* const known =
        std::ranges::find_if(kChunkEndings, [&](const auto& each) { return key.ends_with(each.first); });
    return known == kChunkEndings.end() ? std::vector<Codec>()
                                        : std::vector<Codec>{{known->second, known->first}};
  }

  void decode(Fetched fetched, const VoxelBox& chunk, const VoxelView& tile) const override {
    if (!fetched.object.found() || (shards_ && fetched.object.bytes.empty()))
      return zero_voxels(tile, chunk & tile.box);
    Buffer bytes = std::move(fetched.object.bytes);
    const std::vector<Codec> outer = outer_codec(fetched.key);
    const VoxelCoord extent = (chunk & level.box()).shape();
    StoredIndex shape = axes().count(extent);
    shape[0] = scale_.chunk[0];
    if (scale_.encoding == "raw")
      return paste_dense(shape, [&](Bytes out) { decode_chain(outer, std::move(bytes), out); }, chunk, tile);
    if (!outer.empty()) {
      Buffer unpacked(outer[0].kind == Codec::Kind::gzip ? std::min(gzip_length(bytes), most_encoded_bytes())
                                                         : most_encoded_bytes());
      unpacked.resize(outer[0].decode(bytes, unpacked));
      bytes = std::move(unpacked);
    }
    const std::uint64_t channel = axes().position({})[0];
    const bool labels = scale_.encoding == "compressed_segmentation";
    const std::size_t samples = labels ? 1 : shape[0];
    const auto to_pixels = [&](Bytes out) {
      if (labels) return decode_segmentation(bytes, channel, extent, scale_.label_block, tile.width, out);
      if (scale_.encoding == "jpeg") return decode_jpeg(bytes, out, samples);
      if (const PngFormat format = png_format_of(bytes);
          format.samples != samples || format.bits != 8 * tile.width)
        throw Error(ErrorCode::unreadable, "its PNG has other channels or another depth than its info");
      decode_png(bytes, out);
    };
    paste_pixels(extent, samples, labels ? 0 : channel, to_pixels, chunk, tile);
  }

  static constexpr std::int64_t kFarthest = std::int64_t{1} << 42;

  PrecomputedScale scale_;
  Grid<VoxelUnit> grid_;
  std::optional<Shards> shards_;
  bool has_plain_names_ = false;
};

}  // namespace

PrecomputedScale::PrecomputedScale(const nlohmann::json& info, const nlohmann::json& scale)
    : prefix(prefix_of(scale.at("key"))),
      stored(stored_type(lower_case(info.at("data_type").get<std::string>()))),
      encoding(lower_case(scale.at("encoding").get<std::string>())) {
  constexpr std::int64_t kMost = std::int64_t{1} << 40;
  const std::uint64_t channels = lengths_in(nlohmann::json::array({info.at("num_channels")}))[0];
  const auto with_channels = [&](VoxelCoord zyx) {
    return StoredIndex{channels, static_cast<std::uint64_t>(zyx.z), static_cast<std::uint64_t>(zyx.y),
                       static_cast<std::uint64_t>(zyx.x)};
  };
  shape = with_channels(triple_in(scale.at("size"), "size", 1, kMost));
  chunk = with_channels(triple_in(scale.at("chunk_sizes").at(0), "chunk size", 1, kMost));
  if (const nlohmann::json given = scale.value("voxel_offset", nlohmann::json()); !given.is_null())
    offset = triple_in(given, "voxel_offset", -kMost, kMost);
  for (std::size_t i = 0; i < kAxes; ++i) nanometers[i] = scale.at("resolution").at(2 - i);
  if (const nlohmann::json given = scale.value("sharding", nlohmann::json()); !given.is_null())
    sharding.emplace(given);
  if (encoding == "compressed_segmentation")
    label_block = triple_in(scale.at("compressed_segmentation_block_size"), "block size", 1, 65536);

  const std::map<std::string, bool> fits{
      {"raw", true},
      {"jpeg", stored.type == VoxelType::uint8 && (channels == 1 || channels == 3)},
      {"png", stored.width() <= 2 && channels <= 4},
      {"compressed_segmentation", stored.type == VoxelType::uint32 || stored.type == VoxelType::uint64}};
  if (!fits.contains(encoding)) {
    throw Error(ErrorCode::unsupported, fmt::format("the precomputed encoding '{:.80}' is not supported: "
                                                    "Igneous converts it, with image xfer --encoding raw",
                                                    encoding));
  }
  if (!fits.at(encoding))
    throw Error(ErrorCode::unreadable, fmt::format("{} cannot hold its {} channels of {}", encoding, channels,
                                                   traits_of(stored.type).name));
}

std::unique_ptr<Array> open_scale(std::shared_ptr<ObjectStore> store, PrecomputedScale scale,
                                  const Axes& axes, SharedListing listed) {
  return std::make_unique<ScaleArray>(std::move(store), std::move(scale), axes, std::move(listed));
}

}  // namespace brickcache
