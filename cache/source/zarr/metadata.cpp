#include "cache/source/zarr/metadata.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cache/codec/blosc_range.h"
#include "cache/codec/delta.h"
#include "cache/codec/shuffle.h"
#include "cache/source/chunked.h"
#include "cache/source/header_text.h"
#include "cache/source/objects/metadata.h"
#include "util/text.h"

namespace brickcache {
namespace {

using nlohmann::json;

[[noreturn]] void refuse_zarr(const char* what, const std::string& name) {
  throw Error(ErrorCode::unsupported,
              fmt::format("the Zarr {} '{}' is not supported", what, name.substr(0, 80)));
}

/// An extension is a name, or an object with a name and perhaps a configuration.
std::pair<std::string, json> named(const json& extension) {
  if (extension.is_string()) return {extension, json::object()};
  return {extension.at("name"), extension.value("configuration", json::object())};
}

Codec delta_codec(const json& configuration) {
  const std::string type = configuration.at("dtype");
  const json other_type = configuration.value("astype", json());
  const StoredType values = stored_type(type);
  const StoredType differences = stored_type(other_type.is_null() ? type : other_type.get<std::string>());
  if (!can_undo_delta(differences, values)) refuse_zarr("codec", "delta " + configuration.dump());
  return {Codec::Kind::other, "delta", {}, [=](ConstBytes in, Bytes out) {
            return undo_delta(in, differences, out, values);
          }};
}

Codec bytes_codec(std::string name, const json& configuration, std::size_t usual_element_bytes) {
  if (name.starts_with("numcodecs.")) name.erase(0, name.find('.') + 1);
  if (name == "delta") return delta_codec(configuration);
  using enum Codec::Kind;
  const std::map<std::string, Codec::Kind> kinds{
      {"blosc", blosc},   {"zstd", zstd},     {"gzip", gzip},       {"zlib", zlib},
      {"lz4", sized_lz4}, {"crc32c", crc32c}, {"shuffle", shuffle}, {"bz2", bzip2},
      {"lzma", xz},       {"crc32", crc32},   {"adler32", adler32}, {"fletcher32", fletcher32}};
  if (!kinds.contains(name)) refuse_zarr("codec", name);
  if (name == "lzma" && configuration.value("format", json(1)) != 1)
    refuse_zarr("codec", "lzma, in another container than xz");
  if (Codec checksum{kinds.at(name), name}; checksum.is_checksum()) {
    const json location = configuration.value("location", json());
    if (location == "start" || (location.is_null() && (name == "crc32" || name == "adler32")))
      checksum.parameters = {1};
    return checksum;
  }
  const json width = configuration.value("elementsize", json(usual_element_bytes));
  if (!width.is_number_unsigned() || width > 65536) refuse_zarr("element size", width.dump());
  // numcodecs does not shuffle elements of 0 bytes.
  return {kinds.at(name), name, {std::max(width.get<unsigned>(), 1U)}};
}

void add_codec(ZarrFormat& format, const std::string& name, const json& configuration,
               std::size_t usual_element_bytes) {
  format.codecs.push_back(bytes_codec(name, configuration, usual_element_bytes));
  if (format.codecs.back().kind != Codec::Kind::blosc) return;
  const auto number = [&](const char* key, std::uint64_t absent) {
    const json value = configuration.value(key, json());
    return value.is_number_unsigned() && value != 0 ? value.get<std::uint64_t>() : absent;
  };
  const json compressor = configuration.value("cname", json());
  format.blosc_block_bytes =
      number("blocksize", usual_blosc_block_bytes(compressor.is_string() ? compressor.get<std::string>() : "",
                                                  number("clevel", 5), format.stored.width()));
}

std::uint16_t half_bits_of(double value) {
  const unsigned sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value) || std::abs(value) >= 65520)
    return static_cast<std::uint16_t>(std::isnan(value) ? 0x7e00 : sign | 0x7c00);
  const int exponent = std::abs(value) < 0x1p-14 ? -14 : std::ilogb(value);
  return static_cast<std::uint16_t>(
      sign | static_cast<unsigned>(((exponent + 14) << 10) +
                                   std::lrint(std::ldexp(std::abs(value), 10 - exponent))));
}

std::uint64_t integer_fill_bits(const json& fill, const VoxelTraits& type) {
  const long double value = fill.is_number_unsigned()  ? static_cast<long double>(fill.get<std::uint64_t>())
                            : fill.is_number_integer() ? static_cast<long double>(fill.get<std::int64_t>())
                                                       : fill.get<double>();
  const long double end = std::ldexp(1.0L, 8 * static_cast<int>(type.width) - (type.kind == 'i' ? 1 : 0));
  if (value != std::floor(value) || value >= end || value < (type.kind == 'i' ? -end : 0)) {
    throw Error(ErrorCode::unreadable, fmt::format("its fill_value, {}, is no {}", fill.dump(), type.name));
  }
  return value < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                   : static_cast<std::uint64_t>(value);
}

std::uint64_t fill_bits(const json& fill, StoredType stored) {
  if (fill.is_null() || fill.is_boolean()) return fill == true ? 1 : 0;
  const std::string text = fill.is_string() ? fill.get<std::string>() : "";
  std::uint64_t bits = 0;
  if (text.starts_with("0x") &&
      std::from_chars(text.data() + 2, text.data() + text.size(), bits, 16).ec == std::errc())
    return bits;
  if (!stored.half && traits_of(stored.type).kind != 'f')
    return integer_fill_bits(fill, traits_of(stored.type));
  const double value = fill.is_string() ? number_in(text, "fill_value") : fill.get<double>();
  return stored.half           ? half_bits_of(value)
         : stored.width() == 4 ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                               : std::bit_cast<std::uint64_t>(value);
}

void read_sharding(ZarrFormat& format, const json& configuration) {
  const StoredIndex shard = std::exchange(format.chunk, lengths_in(configuration.at("chunk_shape")));
  ZarrSharding& sharding = format.sharding.emplace();
  for (std::size_t i = 0; i < shard.size(); ++i) {
    if (format.chunk.size() != shard.size() || format.chunk[i] == 0 || shard[i] % format.chunk[i] != 0)
      throw Error(ErrorCode::unreadable, "its chunks do not divide its shards");
    sharding.chunks.push_back(shard[i] / format.chunk[i]);
  }
  if (bytes_in(sharding.chunks, 16) > kMaxMetadataBytes)
    throw Error(ErrorCode::over_limit, "its shards have more than 1,048,576 chunks each");
  sharding.index_first = configuration.value("index_location", "end") == "start";
  for (const json& codec : configuration.at("index_codecs")) {
    const auto [name, settings] = named(codec);
    if (name == "bytes") {
      sharding.index_big_endian = settings.value("endian", "little") == "big";
    } else if (name != "crc32c" || std::exchange(sharding.index_checksum, true)) {
      refuse_zarr("index codec", name);
    }
  }
}

StoredIndex unmoved_axes(std::size_t rank) {
  StoredIndex order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// `order` has the array's axis for each stored one, slowest first.
void read_codecs(ZarrFormat& format, const json& codecs, StoredIndex& order) {
  for (const json& codec : codecs) {
    const auto [name, configuration] = named(codec);
    if (name == "sharding_indexed") {
      if (format.sharding || codecs.size() > 1)
        refuse_zarr("codec", "sharding_indexed, nested or beside other codecs");
      read_sharding(format, configuration);
      read_codecs(format, configuration.at("codecs"), order);
    } else if (name == "transpose") {
      if (!format.codecs.empty()) refuse_zarr("codec", "transpose, after a delta");
      // Drafts of version 3 had NumPy's letters.
      const json& given = configuration.at("order");
      StoredIndex next = given == "C" || given == "F" ? unmoved_axes(order.size()) : lengths_in(given);
      if (given == "F") std::ranges::reverse(next);
      if (!std::ranges::is_permutation(next, order))
        throw Error(ErrorCode::unreadable, "its transpose is no order of its axes");
      for (std::uint64_t& axis : next) axis = order[axis];
      order = next;
    } else if (name == "bytes" || name == "endian") {
      format.stored.big_endian = configuration.value("endian", json()) == "big";
      // A delta that comes before it works on the array, whatever order its bytes are then given. numcodecs
      // takes the differences of an array with all axes reversed in another order than it undoes them.
      StoredIndex long_axes = order;
      std::erase_if(long_axes, [&](std::uint64_t axis) {
        return axis >= format.chunk.size() || format.chunk[axis] == 1;
      });
      if (!format.codecs.empty() &&
          (format.stored.big_endian ||
           (long_axes.size() > 1 && std::ranges::is_sorted(long_axes, std::greater()))))
        refuse_zarr("codec", "delta, with reversed axes or big-endian bytes");
    } else {
      add_codec(format, name, configuration, format.stored.width());
    }
  }
}

std::string separator_in(const json& value) {
  if (value != "." && value != "/") refuse_zarr("separator", value.dump());
  return value;
}

void read_version_2(ZarrFormat& format, const json& metadata, StoredIndex& order) {
  format.chunk = lengths_in(metadata.at("chunks"));
  const std::string letter = metadata.value("order", "C");
  if (letter != "C" && letter != "F") refuse_zarr("order", letter);
  if (letter == "F") std::ranges::reverse(order);
  if (const json separator = metadata.value("dimension_separator", json()); !separator.is_null())
    format.separators = separator_in(separator);
  for (const json& filter : metadata.value("filters", json())) add_codec(format, filter.at("id"), filter, 4);
  if (const json compressor = metadata.value("compressor", json()); !compressor.is_null())
    add_codec(format, compressor.at("id"), compressor, 4);
}

void read_version_3(ZarrFormat& format, const json& metadata, StoredIndex& order) {
  for (const json& transformer : metadata.value("storage_transformers", json()))
    refuse_zarr("storage transformer", named(transformer).first);
  const std::vector<std::string> known = words_of(
      "zarr_format node_type shape data_type chunk_grid chunk_key_encoding fill_value codecs attributes "
      "storage_transformers dimension_names");
  for (const auto& [name, value] : metadata.items()) {
    if (std::ranges::count(known, name) == 0 &&
        !(value.is_object() && value.value("must_understand", json()) == false))
      refuse_zarr("field", name);
  }
  const auto [grid, grid_settings] = named(metadata.at("chunk_grid"));
  if (grid != "regular") refuse_zarr("chunk grid", grid);
  format.chunk = lengths_in(grid_settings.at("chunk_shape"));
  const auto [encoding, key_settings] = named(metadata.at("chunk_key_encoding"));
  if (encoding != "default" && encoding != "v2") refuse_zarr("chunk key encoding", encoding);
  format.separators = separator_in(key_settings.value("separator", encoding == "v2" ? "." : "/"));
  if (encoding == "default") format.key_prefix = fmt::format("c{}", format.separators);
  read_codecs(format, metadata.at("codecs"), order);
}

}  // namespace

ZarrFormat::ZarrFormat(const json& metadata) : shape(lengths_in(metadata.at("shape"))) {
  const int version = metadata.at("zarr_format");
  if (version != 2 && version != 3) refuse_zarr("format", std::to_string(version));
  const json& type = metadata.at(version == 2 ? "dtype" : "data_type");
  stored = stored_type(type.is_string() ? type.get<std::string>() : type.dump());
  StoredIndex order = unmoved_axes(shape.size());
  (version == 2 ? read_version_2 : read_version_3)(*this, metadata, order);
  if (chunk.size() != shape.size())
    throw Error(ErrorCode::unreadable, "its chunks have another number of axes than its shape");
  bytes_in(chunk, stored.width());
  strides.resize(shape.size());
  for (std::size_t i = order.size(), stride = stored.width(); i-- > 0; stride *= chunk[order[i]])
    strides[order[i]] = stride;
  fill = fill_bits(metadata.value("fill_value", json()), stored);
}

std::string ZarrFormat::key(const StoredIndex& place, char between) const {
  return fmt::format("{}{}", key_prefix, fmt::join(place, {&between, 1}));
}

void ZarrFormat::decode(Buffer bytes, Bytes out) const {
  decode_chain(codecs, std::move(bytes), out);
  if (stored.big_endian) swap_byte_order(out, stored.width());
}

}  // namespace brickcache
