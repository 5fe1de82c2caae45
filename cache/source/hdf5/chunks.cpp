#include "cache/source/hdf5/chunks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include <cstring>

#include "cache/codec/shuffle.h"
#include "cache/source/hdf5/plugins.h"
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::size_t kScaleOffsetHeaderBytes = 21;

/// Ends the chain at a filter that only libhdf5 can undo.
struct LeftToLibrary : std::exception {};

}  // namespace

Hdf5Chunks::Hdf5Chunks(const Hdf5Array& array, Files& files)
    : array_(array), files_(files), bytes_(width_of(array.type)) {
  const hid_t creation = array.creation.get();
  std::vector<hsize_t> shape(array.shape.size());
  hdf5_check(H5Pget_chunk(creation, static_cast<int>(shape.size()), shape.data()), "read the chunk shape");
  shape_.assign(shape.begin(), shape.end());
  for (const std::uint64_t length : shape_) {
    if (length == 0 || __builtin_mul_overflow(bytes_, length, &bytes_)) {
      throw Error(ErrorCode::unreadable, "its chunk shape, " + stored_shape_text(shape_) + ", is impossible");
    }
  }
  unsigned options = 0;
  hdf5_check(H5Pget_chunk_opts(creation, &options), "read the chunk options");
  partial_chunks_unfiltered_ = (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0;

  for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
    std::array<char, 80> name{};
    // libhdf5 takes a request for more for a mistake.
    std::vector<unsigned> parameters(256);
    std::size_t count = parameters.size();
    const H5Z_filter_t id = H5Pget_filter2(creation, static_cast<unsigned>(i), nullptr, &count,
                                           parameters.data(), name.size() - 1, name.data(), nullptr);
    hdf5_check(id, "read the array's filters");
    Codec codec = built_in_codec(id, parameters).value_or(Codec{Codec::Kind::other, name.data()});
    const H5Z_class2_t* plugin =
        codec.kind == Codec::Kind::other && count <= parameters.size() ? find_plugin(id) : nullptr;
    if (plugin != nullptr) {
      parameters.resize(count);
      codec.decoder = [plugin, parameters](ConstBytes in, Bytes out) {
        return run_plugin(*plugin, in, out, parameters);
      };
    } else {
      codec.decoder = [this, id, parameters, innermost = i == 0](ConstBytes in,
                                                                 Bytes /*out*/) -> std::size_t {
        if (innermost) check_packed_length(id, parameters, in);
        throw LeftToLibrary();
      };
    }
    filters_.push_back({id, std::move(codec)});
  }
}

std::string Hdf5Chunks::codec() const {
  std::string text;
  for (const Filter& filter : filters_) {
    const bool named = filter.id < H5Z_FILTER_RESERVED || filter.codec.kind != Codec::Kind::other;
    text += (text.empty() ? "" : "+") + (named ? filter.codec.name : fmt::format("filter {}", filter.id));
  }
  return text.empty() ? "none" : text;
}

std::optional<std::string> Hdf5Chunks::missing_filter() const {
  for (const Filter& filter : filters_) {
    if (H5Zfilter_avail(filter.id) > 0) continue;
    return fmt::format("filter {}{}", filter.id,
                       filter.codec.name.empty() ? "" : " (" + filter.codec.name + ")");
  }
  return std::nullopt;
}

void Hdf5Chunks::touch(const StoredIndex& origin) const {
  // The lookup goes through the whole index.
  if (!files_.in_memory().hashed(array_.path)) return;
  haddr_t address = 0;
  hsize_t bytes = 0;
  hsize_t user_block = 0;
  hdf5_check(
      H5Dget_chunk_info_by_coord(array_.dataset.get(), to_hdf5(origin).data(), nullptr, &address, &bytes),
      "find a chunk");
  hdf5_check(
      H5Pget_userblock(hdf5_own(H5Fget_create_plist(array_.file.get()), "find a chunk").get(), &user_block),
      "find a chunk");
  // Some versions count the user block, and others do not.
  files_.touch(array_.path, address, user_block + bytes);
}

bool Hdf5Chunks::is_partial(const StoredIndex& origin) const {
  for (std::size_t i = 0; i < origin.size(); ++i) {
    if (origin[i] + shape_[i] > array_.shape[i]) return true;
  }
  return false;
}

bool Hdf5Chunks::decode_shuffled(const StoredIndex& origin, Bytes out) {
  return !filters_.empty() && filters_[0].id == H5Z_FILTER_SHUFFLE &&
         filters_[0].codec.parameters[0] == width_of(array_.type) && array_.plain_bits &&
         !array_.big_endian && decode(origin, out, true);
}

/// 0 if it has none.
std::uint64_t Hdf5Chunks::stored_bytes(const StoredIndex& origin) {
  const std::uint64_t size = index_.stored_bytes(origin);
  if (size == 0) index_.require_sound();
  // LZ4 in blocks of a few bytes is the worst that any filter does to a chunk.
  if (size > 2 * bytes_ + 64 * kKiB) {
    throw Error(ErrorCode::unreadable,
                fmt::format("the index gives it {} bytes, where it has {}", size, bytes_));
  }
  return size;
}

std::optional<std::uint32_t> Hdf5Chunks::fetch(const StoredIndex& origin, Bytes out) const {
  touch(origin);
  const hid_t dataset = array_.dataset.get();
  std::uint32_t skipped = 0;
#if H5_VERS_MAJOR >= 2
  std::size_t room = out.size();
  if (H5Dread_chunk(dataset, H5P_DEFAULT, to_hdf5(origin).data(), &skipped, out.data(), &room) < 0 ||
      room != out.size())
    return std::nullopt;
#else
  if (H5Dread_chunk(dataset, H5P_DEFAULT, to_hdf5(origin).data(), &skipped, out.data()) < 0)
    return std::nullopt;
#endif
  // Such a chunk's mask does not say so.
  return partial_chunks_unfiltered_ && is_partial(origin) ? ~0U : skipped;
}

std::optional<Buffer> Hdf5Chunks::fetch_stored(const StoredIndex& origin, StoredChunk& chunk) {
  Buffer stored(stored_bytes(origin));
  const std::optional<std::uint32_t> skipped = stored.empty() ? std::nullopt : fetch(origin, stored);
  if (!skipped) return std::nullopt;
  chunk.bytes = stored;
  chunk.codecs = applied(*skipped);
  chunk.decoded_bytes = bytes_;
  chunk.big_endian = array_.big_endian;
  return stored;
}

bool Hdf5Chunks::decode(const StoredIndex& origin, Bytes out, bool leave_shuffled) {
  const std::uint64_t size = stored_bytes(origin);
  if (size == 0) return false;
  const bool direct = filters_.empty() && size == bytes_;
  Buffer stored(direct ? 0 : size);
  const std::optional<std::uint32_t> skipped = fetch(origin, direct ? out : stored);
  if (!skipped || (leave_shuffled && (*skipped & 1U) != 0)) return false;
  if (!direct && !unfilter(std::move(stored), *skipped | (leave_shuffled ? 1U : 0U), out)) return false;

  const std::size_t width = width_of(array_.type);
  if (!array_.plain_bits) {
    hdf5_check(H5Tconvert(array_.file_type.get(), array_.memory_type.get(), bytes_ / width, out.data(),
                          nullptr, H5P_DEFAULT),
               "convert its voxels");
  } else if (array_.big_endian) {
    swap_byte_order(out, width);
  }
  return true;
}

std::vector<const Codec*> Hdf5Chunks::applied(std::uint32_t skipped) const {
  std::vector<const Codec*> codecs;
  for (std::size_t i = 0; i < filters_.size(); ++i) {
    if ((skipped >> i & 1U) == 0) codecs.push_back(&filters_[i].codec);
  }
  return codecs;
}

bool Hdf5Chunks::unfilter(Buffer stored, std::uint32_t skipped, Bytes out) const try {
  decode_chain(applied(skipped), std::move(stored), out);
  return true;
} catch (const LeftToLibrary&) {
  return false;
}

/// libhdf5 unpacks n-bit and scale-offset chunks without a look at where they end.
void Hdf5Chunks::check_packed_length(H5Z_filter_t id, std::span<const unsigned> parameters,
                                     ConstBytes packed) const {
  const std::uint64_t voxels = bytes_ / width_of(array_.type);
  const auto bytes_for = [&](std::uint64_t bits) { return (voxels * bits + 7) / 8; };
  std::uint64_t needed = 0;
  if (id == H5Z_FILTER_NBIT) needed = bytes_for(H5Tget_precision(array_.file_type.get()));
  if (id == H5Z_FILTER_SCALEOFFSET) {
    // Its header starts with the bits for each voxel. Told to keep all bits, it writes no header.
    const unsigned scale_type = parameters[0];
    const unsigned kept_bits = parameters[1];
    std::uint32_t bits = 0;
    std::memcpy(&bits, packed.data(), std::min(sizeof bits, packed.size()));
    const bool untouched = scale_type != H5Z_SO_FLOAT_DSCALE && bytes_for(kept_bits) == bytes_;
    needed = untouched ? bytes_ : kScaleOffsetHeaderBytes + bytes_for(bits);
  }
  if (packed.size() < needed) {
    throw Error(ErrorCode::unreadable,
                fmt::format("it holds {} packed bytes, where it needs {}", packed.size(), needed));
  }
}

}  // namespace brickcache
