#include "cache/source/precomputed/scale.h"

#include <fmt/format.h>

#include "cache/codec/chain.h"
#include "cache/codec/decompress.h"
#include "cache/codec/picture.h"
#include "cache/codec/segmentation.h"
#include "cache/source/chunked.h"
#include "cache/source/objects/metadata.h"
#include "cache/source/precomputed/names.h"
#include "proto/byte_size.h"
#include "proto/tiling.h"
#include "util/text.h"

namespace brickcache {
namespace {

VoxelCoord without_channel(const StoredIndex& czyx) {
  return VoxelCoord::per_axis([&](int i) { return static_cast<std::int64_t>(czyx[i + 1]); });
}

ChunkNames names_of_chunks(const PrecomputedScale& scale) {
  return {scale.prefix, without_channel(scale.shape), without_channel(scale.chunk), scale.offset};
}

VoxelCoord chunks_in(const PrecomputedScale& scale) {
  return Grid<VoxelUnit>{without_channel(scale.chunk)}.cells_touching({{}, without_channel(scale.shape)}).hi;
}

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
        names_(names_of_chunks(scale_)) {
    const std::vector<std::string> some =
        listed ? std::vector<std::string>()
               : store().some_keys(scale_.prefix).value_or(std::vector<std::string>());
    const std::vector<std::string_view> keys =
        listed ? listed->keys() : std::vector<std::string_view>(some.begin(), some.end());
    require_known_files(keys);
    codec = scale_.encoding == "raw" ? "none" : scale_.encoding;
    const bool compressed = scale_.sharding ? scale_.sharding->gzipped_chunks
                                            : std::ranges::any_of(keys, [](std::string_view key) {
                                                return key.ends_with(".gz") || key.ends_with(".zstd");
                                              });
    if (compressed && scale_.encoding == "raw") stream_bytes = level.chunk_bytes;
    if (scale_.sharding) {
      shards_.emplace(store(), scale_.prefix, *scale_.sharding, chunks_in(scale_));
      codec = fmt::format("{}{}+sharding", scale_.encoding, scale_.sharding->gzipped_chunks ? "+gzip" : "");
    } else {
      names_.require_on_grid(keys, [&](const std::string& key) {
        return listed ? listed->stamp(key) != kAbsent
                      : store().fetch({{key, 0, ObjectRequest::Part::stamp}})[0].found();
      });
      learn_written(std::move(listed));
    }
  }

 private:
  /// Noise makes a JPEG longer than its pixels, and labels may each need an index as well, padding included.
  std::uint64_t most_encoded_bytes() const {
    const VoxelCoord padded = without_channel(scale_.chunk) + scale_.label_block;
    return scale_.encoding == "raw"
               ? most_stored_bytes()
               : static_cast<std::uint64_t>(std::min(
                     3 * claimed_bytes(padded, stored.width()) * static_cast<double>(scale_.chunk[0]) +
                         4 * kKiB,
                     0x1p31));
  }

  /// Or all of it would read as zeros.
  void require_known_files(std::span<const std::string_view> keys) const {
    std::string_view other;
    for (const std::string_view key : keys) {
      if (!key.starts_with(scale_.prefix)) continue;
      if (scale_.sharding ? key.ends_with(".shard") : names_.place_in(key).has_value()) return;
      other = key;
    }
    if (!other.empty())
      throw Error(ErrorCode::unreadable,
                  fmt::format("it has files such as {}, but none of the {} that its info calls for", other,
                              scale_.sharding ? "shards" : "chunks"));
  }

  bool find_place(std::string_view key, StoredIndex& place) const override {
    const auto found = names_.place_in(key);
    if (found) place = place_of(*found * without_channel(scale_.chunk));
    return found.has_value();
  }

  /// Tries these of each chunk's names, for those that have not been found.
  void seek(const std::vector<StoredIndex>& places, std::size_t first, std::size_t end,
            std::vector<Fetched>& chunks) const {
    std::vector<ObjectRequest> requests;
    std::vector<Fetched*> targets;
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (!is_absent(chunks[i].object)) continue;
      const std::vector<std::string> names = names_.at(without_channel(places[i]));
      for (std::size_t name = first; name < std::min(end, names.size()); ++name) {
        requests.push_back({names[name], most_encoded_bytes()});
        targets.push_back(&chunks[i]);
      }
    }
    std::vector<Object> objects = store().fetch(requests);
    for (std::size_t i = 0; i < objects.size(); ++i) {
      Fetched& chunk = *targets[i];
      if (is_absent(objects[i]) && !chunk.key.empty()) {
        chunk.absent_keys.push_back(requests[i].key);
      } else if (is_absent(chunk.object)) {
        if (!chunk.key.empty()) chunk.absent_keys.push_back(chunk.key);
        chunk.key = requests[i].key;
        chunk.object = std::move(objects[i]);
      } else if (!chunk.object.error) {
        chunk.object.error = objects[i].error ? objects[i].error
                                              : std::make_shared<Error>(
                                                    ErrorCode::unreadable,
                                                    requests[i].key + " is there too: remove the older one");
      }
    }
  }

  static bool is_absent(const Object& object) { return !object.error && object.stamp == kAbsent; }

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
    // On a disk it costs little to see whether a chunk has been written again under the other usual name.
    const std::size_t at_first = store().remote() ? 1 : 2;
    seek(places, 0, at_first, chunks);
    seek(places, at_first, SIZE_MAX, chunks);
    return chunks;
  }

  std::vector<Codec> codecs_of(const Fetched& fetched) const {
    return scale_.sharding && scale_.sharding->gzipped_chunks
               ? std::vector<Codec>{{Codec::Kind::gzip, "gzip"}}
               : ChunkNames::codec_of(fetched.key);
  }

  StoredIndex shape_of(const VoxelBox& chunk) const {
    StoredIndex shape = axes().count((chunk & level.box()).shape());
    shape[0] = scale_.chunk[0];
    return shape;
  }

  bool hand_over_chunk(const Fetched& fetched, const VoxelBox& chunk, const VoxelBox& region,
                       TilePacker& packer) const override {
    if (fetched.object.bytes.empty()) return false;
    const std::vector<Codec> outer = codecs_of(fetched);
    const StoredIndex shape = shape_of(chunk);
    packer.add(stored_chunk(fetched.object.bytes, outer, shape, strides_of(shape, stored.width()), region));
    return true;
  }

  void decode(Fetched fetched, const VoxelBox& chunk, const VoxelView& tile) const override {
    if (!fetched.object.found() || (shards_ && fetched.object.bytes.empty()))
      return zero_voxels(tile, chunk & tile.box);
    Buffer bytes = std::move(fetched.object.bytes);
    const std::vector<Codec> outer = codecs_of(fetched);
    const VoxelCoord extent = (chunk & level.box()).shape();
    const StoredIndex shape = shape_of(chunk);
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

  PrecomputedScale scale_;
  ChunkNames names_;
  std::optional<Shards> shards_;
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

std::vector<std::string> PrecomputedScale::sample_keys(ObjectStore& store) const {
  const VoxelCoord grid = chunks_in(*this);
  const auto at_quarters = [&](VoxelCoord quarters) {
    return VoxelCoord::per_axis([&](int i) { return grid[i] * quarters[i] / 4; });
  };
  std::vector<VoxelCoord> places{at_quarters(VoxelCoord::all(2)), {}};
  VoxelBox{{}, VoxelCoord::all(2)}.for_each(
      [&](VoxelCoord corner) { places.push_back(at_quarters(corner + corner + VoxelCoord::all(1))); });
  std::vector<std::string> keys;
  for (const VoxelCoord place : places) {
    const std::vector<std::string> names =
        sharding ? std::vector{Shards(store, prefix, *sharding, grid).key_at(place)}
                 : names_of_chunks(*this).at(place);
    std::ranges::copy_if(names, std::back_inserter(keys), [&](const std::string& name) {
      return (name == names[0] || name.ends_with(".gz")) && std::ranges::count(keys, name) == 0;
    });
  }
  return keys;
}

std::unique_ptr<Array> open_scale(std::shared_ptr<ObjectStore> store, PrecomputedScale scale,
                                  const Axes& axes, SharedListing listed) {
  return std::make_unique<ScaleArray>(std::move(store), std::move(scale), axes, std::move(listed));
}

}  // namespace brickcache
