#include "cache/source/hdf5/filters.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "cache/model/memory_plan.h"
#include "cache/source/hdf5/library.h"
#include "proto/error.h"

namespace brickcache {
namespace {

struct BuiltInFilter {
  H5Z_filter_t id;
  const char* name;
  Codec::Kind kind;
};

// libhdf5 has the first four itself.
constexpr std::size_t kOfTheLibrary = 4;
constexpr std::array<BuiltInFilter, 9> kBuiltIn{
    {{H5Z_FILTER_DEFLATE, "gzip", Codec::Kind::zlib},
     {H5Z_FILTER_SZIP, "szip", Codec::Kind::szip},
     {H5Z_FILTER_SHUFFLE, "shuffle", Codec::Kind::shuffle},
     {H5Z_FILTER_FLETCHER32, "fletcher32", Codec::Kind::fletcher32},
     {32000, "lzf", Codec::Kind::lzf},
     {32001, "blosc", Codec::Kind::blosc},
     {kLz4Filter, "lz4", Codec::Kind::hdf5_lz4},
     {32008, "bitshuffle", Codec::Kind::bitshuffle},
     {32015, "zstd", Codec::Kind::zstd}}};

/// libhdf5 does not tell a filter how long a chunk is, so the room grows until it is enough. Pages that are
/// not written cost nothing.
template <std::size_t kIndex>
std::size_t run_filter(unsigned flags, std::size_t count, const unsigned* parameters,
                       std::size_t stored_bytes, std::size_t* buffer_bytes, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  const Codec codec{kBuiltIn[kOfTheLibrary + kIndex].kind, "", {parameters, parameters + count}};
  for (std::size_t room = std::max<std::size_t>(8 * stored_bytes, 1 << 20);; room *= 8) {
    std::unique_ptr<void, decltype(&H5free_memory)> out(H5allocate_memory(room, false), H5free_memory);
    if (!out) return 0;
    try {
      const std::size_t bytes = codec.decode({static_cast<const std::byte*>(*buffer), stored_bytes},
                                             {static_cast<std::byte*>(out.get()), room});
      H5free_memory(std::exchange(*buffer, out.release()));
      *buffer_bytes = room;
      return bytes;
    } catch (const Error& error) {
      if (room <= kMaxChunkBytes / 8) continue;
      H5Epush2(H5E_DEFAULT, __FILE__, "run_filter", __LINE__, H5E_ERR_CLS, H5E_PLINE, H5E_CANTFILTER, "%s",
               error.what());
      return 0;
    }
  }
}

}  // namespace

std::optional<Codec> built_in_codec(H5Z_filter_t id, std::span<const unsigned> parameters) {
  const auto* found = std::ranges::find(kBuiltIn, id, &BuiltInFilter::id);
  if (found == kBuiltIn.end()) return std::nullopt;
  return Codec{found->kind, found->name, {parameters.begin(), parameters.end()}};
}

void register_filters() {
  const std::array runners{run_filter<0>, run_filter<1>, run_filter<2>, run_filter<3>, run_filter<4>};
  for (std::size_t i = 0; i < runners.size(); ++i) {
    const H5Z_class2_t filter{H5Z_CLASS_T_VERS,
                              kBuiltIn[kOfTheLibrary + i].id,
                              0,
                              1,
                              kBuiltIn[kOfTheLibrary + i].name,
                              nullptr,
                              nullptr,
                              runners[i]};
    hdf5_check(H5Zregister(&filter), "register a filter");
  }
}

}  // namespace brickcache
