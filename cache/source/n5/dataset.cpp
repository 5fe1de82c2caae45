#include "cache/source/n5/dataset.h"

#include <fmt/format.h>

#include <charconv>

#include "cache/codec/shuffle.h"
#include "cache/source/objects/metadata.h"
#include "util/text.h"

namespace brickcache {
namespace {

std::vector<Codec> n5_codecs(const nlohmann::json& attributes) {
  // Before version 1, there was only a name.
  const nlohmann::json compression = attributes.contains("compression")
                                         ? attributes["compression"]
                                         : nlohmann::json{{"type", attributes.at("compressionType")}};
  std::string name = lower_case(compression.at("type").get<std::string>());
  if (name == "raw") return {};
  if (name == "gzip" && compression.value("useZlib", nlohmann::json()) == true) name = "zlib";
  using enum Codec::Kind;
  const std::map<std::string, Codec::Kind> kinds{{"gzip", gzip}, {"zlib", zlib},    {"bzip2", bzip2},
                                                 {"xz", xz},     {"lz4", java_lz4}, {"blosc", blosc},
                                                 {"zstd", zstd}};
  if (!kinds.contains(name))
    throw Error(
        ErrorCode::unsupported,
        fmt::format("the N5 compression '{:.80}' is not supported: n5-copy -c gzip converts it", name));
  return {{kinds.at(name), name}};
}

class N5Array final : public ObjectArray {
 public:
  N5Array(std::shared_ptr<ObjectStore> objects, std::string prefix, N5Format format, const Axes& chosen,
          SharedListing listed)
      : ObjectArray(std::move(objects), format.shape, format.chunk, format.stored, chosen),
        prefix_(std::move(prefix)),
        format_(std::move(format)) {
    codec = names_of(format_.codecs);
    stream_bytes = usual_stream_bytes(chain_of(format_.codecs), level.chunk_bytes);
    learn_written(std::move(listed));
  }

 private:
  std::vector<Fetched> fetch(const std::vector<StoredIndex>& places) override {
    std::vector<ObjectRequest> requests(places.size());
    std::ranges::transform(places, requests.begin(), [&](const StoredIndex& place) {
      return ObjectRequest{fmt::format("{}{}", prefix_, fmt::join(place.rbegin(), place.rend(), "/")),
                           most_stored_bytes()};
    });
    std::vector<Object> objects = store().fetch(requests);
    std::vector<Fetched> chunks(places.size());
    for (std::size_t i = 0; i < chunks.size(); ++i)
      chunks[i] = {std::move(requests[i].key), std::move(objects[i])};
    return chunks;
  }

  bool find_place(std::string_view key, StoredIndex& place) const override {
    if (!key.starts_with(prefix_)) return false;
    place.resize(format_.shape.size());
    const char* at = key.begin() + prefix_.size();
    for (std::size_t i = place.size(); i-- > 0;) {
      const auto [end, failure] = std::from_chars(at, key.end(), place[i]);
      if (failure != std::errc() || (end == key.end()) != (i == 0) || (i > 0 && *end != '/')) return false;
      at = end + 1;
    }
    return true;
  }

  /// A block starts with a mode, a rank and its own shape. At the end of an axis, that may be cut short or
  /// not.
  StoredIndex take_block_shape(ConstBytes& bytes, const StoredIndex& place) const {
    const std::uint64_t mode = take_big_endian(bytes, 2);
    StoredIndex shape(format_.shape.size());
    if (mode > 1 || take_big_endian(bytes, 2) != shape.size())
      throw Error(ErrorCode::unreadable, "its block header is damaged");
    for (std::size_t i = shape.size(); i-- > 0;) shape[i] = take_big_endian(bytes, 4);
    if (mode == 1)
      take_bytes(bytes, 4);  // A count, which the length of what is decoded is checked in place of.
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] > format_.chunk[i] ||
          shape[i] < std::min(format_.chunk[i], format_.shape[i] - place[i] * format_.chunk[i])) {
        throw Error(ErrorCode::unreadable,
                    fmt::format("its block is {}, which does not fit its place among blocks of {}",
                                stored_shape_text(shape), stored_shape_text(format_.chunk)));
      }
    }
    return shape;
  }

  void decode(Fetched fetched, const VoxelBox& chunk, const VoxelView& tile) const override {
    if (!fetched.object.found()) return zero_voxels(tile, chunk & tile.box);
    Buffer& bytes = fetched.object.bytes;
    ConstBytes rest = bytes;
    const StoredIndex shape = take_block_shape(rest, place_of(chunk.lo));
    const std::size_t header_bytes = bytes.size() - rest.size();
    const auto to_voxels = [&](Bytes out) {
      decode_chain(format_.codecs, std::move(bytes), out, header_bytes);
      if (tile.width > 1) swap_byte_order(out, tile.width);
    };
    paste_dense(shape, to_voxels, chunk, tile);
  }

  bool hand_over_chunk(const Fetched& fetched, const VoxelBox& chunk, const VoxelBox& region,
                       TilePacker& packer) const override {
    ConstBytes rest = fetched.object.bytes;
    const StoredIndex shape = take_block_shape(rest, place_of(chunk.lo));
    StoredChunk block = stored_chunk(rest, format_.codecs, shape, strides_of(shape, stored.width()), region);
    block.big_endian = true;
    packer.add(block);
    return true;
  }

  std::string prefix_;
  N5Format format_;
};

}  // namespace

N5Format::N5Format(const nlohmann::json& attributes)
    : shape(lengths_in(attributes.at("dimensions"))),
      chunk(lengths_in(attributes.at("blockSize"))),
      stored(stored_type(lower_case(attributes.at("dataType").get<std::string>()))),
      codecs(n5_codecs(attributes)) {
  if (attributes.value("isLabelMultiset", nlohmann::json()) == true)
    throw Error(ErrorCode::unsupported,
                "Paintera's label multisets are not supported: paintera-convert to-scalar converts them");
  std::ranges::reverse(shape);
  std::ranges::reverse(chunk);
}

std::unique_ptr<Array> open_n5_dataset(std::shared_ptr<ObjectStore> store, const std::string& prefix,
                                       N5Format format, const Axes& axes, SharedListing listed) {
  return std::make_unique<N5Array>(std::move(store), prefix, std::move(format), axes, std::move(listed));
}

}  // namespace brickcache
