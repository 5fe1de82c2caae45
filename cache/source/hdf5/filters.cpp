#include "cache/source/hdf5/filters.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "cache/codec/compressors.h"
#include "cache/model/memory_plan.h"
#include "cache/source/hdf5/library.h"
#include "proto/error.h"

namespace brickcache {
namespace {

template <std::size_t (*kDecode)(ConstBytes, Bytes)>
std::size_t without_parameters(ConstBytes in, Bytes out, std::span<const unsigned> /*parameters*/) {
  return kDecode(in, out);
}

constexpr std::array<BuiltInFilter, 7> kBuiltIn{
    {{H5Z_FILTER_DEFLATE, "gzip", without_parameters<inflate_zlib>},
     {H5Z_FILTER_SZIP, "szip", decode_szip},
     {32000, "lzf", without_parameters<decode_lzf>},
     {32001, "blosc", without_parameters<decode_blosc>},
     {kLz4Filter, "lz4", without_parameters<decode_hdf5_lz4>},
     {32008, "bitshuffle", decode_bitshuffle},
     {32015, "zstd", without_parameters<decode_zstd>}}};

/// libhdf5 does not tell a filter how long a chunk is, so the room grows until it is enough. Pages that are
/// not written cost nothing.
template <std::size_t kIndex>
std::size_t run_filter(unsigned flags, std::size_t count, const unsigned* parameters,
                       std::size_t stored_bytes, std::size_t* buffer_bytes, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  for (std::size_t room = std::max<std::size_t>(8 * stored_bytes, 1 << 20);; room *= 8) {
    std::unique_ptr<void, decltype(&H5free_memory)> out(H5allocate_memory(room, false), H5free_memory);
    if (!out) return 0;
    try {
      const std::size_t bytes =
          kBuiltIn[kIndex].decode({static_cast<const std::byte*>(*buffer), stored_bytes},
                                  {static_cast<std::byte*>(out.get()), room}, {parameters, count});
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

const BuiltInFilter* find_filter(H5Z_filter_t id) {
  const auto* found = std::ranges::find(kBuiltIn, id, &BuiltInFilter::id);
  return found == kBuiltIn.end() ? nullptr : found;
}

void register_filters() {
  // libhdf5 has its own gzip and szip.
  const std::array runners{run_filter<2>, run_filter<3>, run_filter<4>, run_filter<5>, run_filter<6>};
  for (std::size_t i = 0; i < runners.size(); ++i) {
    const H5Z_class2_t filter{H5Z_CLASS_T_VERS, kBuiltIn[i + 2].id, 0, 1, kBuiltIn[i + 2].name, nullptr,
                              nullptr,          runners[i]};
    hdf5_check(H5Zregister(&filter), "register a filter");
  }
}

}  // namespace brickcache
