#include "cache/source/precomputed/names.h"

#include <fmt/format.h>

#include <charconv>

#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::array<std::pair<const char*, Codec::Kind>, 5> kChunkEndings{{{".gz", Codec::Kind::gzip},
                                                                            {".zstd", Codec::Kind::zstd},
                                                                            {".xz", Codec::Kind::xz},
                                                                            {".bz2", Codec::Kind::bzip2},
                                                                            {".br", Codec::Kind::other}}};

/// In the numbers of the names. Nothing unless all of it is three ranges and a known ending.
std::optional<VoxelBox> box_in_name(std::string_view name) {
  constexpr std::int64_t kFarthest = std::int64_t{1} << 42;
  std::array<std::int64_t, 6> ends{};
  const char* at = name.begin();
  for (std::size_t i = 0; i < ends.size(); ++i) {
    const std::string_view between = i % 2 == 1 ? "-" : "_/";
    if (i > 0 && (at == name.end() || between.find(*at) == std::string_view::npos)) return std::nullopt;
    at += i > 0 ? 1 : 0;
    const auto [end, failure] = std::from_chars(at, name.end(), ends[i]);
    if (failure != std::errc() || ends[i] > kFarthest || ends[i] < -kFarthest) return std::nullopt;
    at = end;
  }
  const std::string_view ending(at, name.end());
  if (!ending.empty() &&
      std::ranges::none_of(kChunkEndings, [&](const auto& known) { return ending == known.first; }))
    return std::nullopt;
  return VoxelBox{{ends[4], ends[2], ends[0]}, {ends[5], ends[3], ends[1]}};
}

}  // namespace

ChunkNames::ChunkNames(std::string prefix, VoxelCoord shape, VoxelCoord chunk, VoxelCoord offset)
    : prefix_(std::move(prefix)), whole_{{}, shape}, grid_{chunk}, offset_(offset) {}

std::vector<std::string> ChunkNames::at(VoxelCoord place) const {
  const VoxelBox box = grid_.cell(place) & whole_;
  const VoxelCoord lo = box.lo + offset_;
  const VoxelCoord hi = box.hi + offset_;
  const auto joined = [&](char between) {
    return fmt::format("{0}{2}-{3}{1}{4}-{5}{1}{6}-{7}", prefix_, between, lo.x, hi.x, lo.y, hi.y, lo.z,
                       hi.z);
  };
  std::vector<std::string> names{joined('_')};
  names.reserve(kChunkEndings.size() + 3);
  for (const auto& [ending, kind] : kChunkEndings) names.push_back(names[0] + ending);
  names.push_back(joined('/'));
  names.push_back(names.back() + ".gz");
  return names;
}

std::optional<VoxelCoord> ChunkNames::place_in(std::string_view key) const {
  const auto named = key.starts_with(prefix_) ? box_in_name(key.substr(prefix_.size())) : std::nullopt;
  const VoxelBox box = named ? VoxelBox{named->lo - offset_, named->hi - offset_} & whole_ : VoxelBox();
  return box.empty() ? std::nullopt : std::optional(grid_.cells_touching(box).lo);
}

void ChunkNames::require_on_grid(std::span<const std::string_view> keys,
                                 const std::function<bool(const std::string&)>& exists) const {
  for (const std::string_view key : keys) {
    const auto place = place_in(key);
    if (!place) continue;
    const VoxelBox box = grid_.cell(*place) & whole_;
    if (box_in_name(key.substr(prefix_.size())) == VoxelBox{box.lo + offset_, box.hi + offset_}) continue;
    // An info may offer several sizes of chunk.
    const std::vector<std::string> names = at(*place);
    if (std::ranges::none_of(names, exists))
      throw Error(ErrorCode::unreadable,
                  fmt::format("it has a chunk named {}, where its info calls for {}", key, names[0]));
  }
}

std::vector<Codec> ChunkNames::codec_of(std::string_view key) {
  if (key.ends_with(".br"))
    throw Error(ErrorCode::unsupported,
                "Brotli is not supported: CloudVolume's transfer_to compresses it anew");
  const auto* const known =
      std::ranges::find_if(kChunkEndings, [&](const auto& each) { return key.ends_with(each.first); });
  return known == kChunkEndings.end() ? std::vector<Codec>()
                                      : std::vector<Codec>{{known->second, known->first}};
}

}  // namespace brickcache
