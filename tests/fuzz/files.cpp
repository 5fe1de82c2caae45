// Every format, through the reader that the daemon runs.
#include <algorithm>
#include <filesystem>
#include <fstream>

#include "cache/reader/reader.h"
#include "proto/byte_size.h"
#include "tests/fuzz/targets.h"

namespace brickcache::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr BrickFormat kBrick{16, 1};

/// Returns the path of the first. A name cannot leave the folder.
std::string write_files(std::string_view input) {
  const fs::path folder = scratch_folder() + "/files";
  std::error_code name_clash;
  fs::remove_all(folder);
  fs::remove_all(scratch_folder() + "/cache");
  fs::create_directory(folder);
  std::string first;
  while (!input.empty()) {
    const std::string_view part = input.substr(0, input.find("\n@@@"));
    input.remove_prefix(std::min(input.size(), part.size() + 4));
    const std::string name(part.substr(0, std::min<std::size_t>(part.find('\n'), 64)));
    if (name.starts_with('/') || name.find("..") != std::string::npos) continue;
    fs::create_directories((folder / name).parent_path(), name_clash);
    std::ofstream(folder / name) << part.substr(std::min(part.size(), name.size() + 1));
    if (first.empty()) first = folder / name;
  }
  return first;
}

/// As the daemon would hear it.
ReaderOutcome run(Reader& reader, const ReaderTask& task) {
  const Frame frame = encode_outcome(reader.run(task));
  return decode_outcome(std::span(frame).subspan(8));
}

/// A tile that is reported sound must not depend on what its memory held before.
void read_tile(Reader& reader, ReaderTask task, const LevelLayout& layout, VoxelType type, BrickCoord brick,
               Bytes arena) {
  const BlockLayout block = layout.block(layout.block_of(NodeId::of_brick(brick)));
  const VoxelBox box = layout.tile_box(block, layout.tiles_of(block, brick).lo);
  if (block.bytes + static_cast<std::size_t>(box.count()) * layout.width() > arena.size()) return;
  const Bytes tile = arena.subspan(block.bytes, static_cast<std::size_t>(box.count()) * layout.width());
  task.order = ReaderTask::Read{{{box, block.bytes, true, {{0, block.box}}}}, {}, {}, type, layout.box().hi};
  std::vector<std::byte> first;
  for (const std::byte stain : {std::byte{0x5a}, std::byte{0xa5}}) {
    std::ranges::fill(tile, stain);
    const ReaderOutcome outcome = run(reader, task);
    if (outcome.error() || !std::get<ReaderOutcome::Steps>(outcome.body).at(0).damage.empty()) return;
    if (first.empty()) first.assign(tile.begin(), tile.end());
  }
  invariant(std::ranges::equal(first, tile), "a tile reads the same twice");
}

void read_volume(Reader& reader, const ReaderOutcome::Described& opened, Bytes arena) {
  const VolumeInfo& info = opened.info;
  static const MemoryPlan plan = plan_memory(kBrick, {kMiB, 64 * kMiB});
  std::vector<LevelLayout> layouts;
  for (const LevelInfo& level : info.levels)
    layouts.emplace_back(plan, level, width_of(info.type)).describe(plan, level);
  ReaderTask task{ReaderTask::Survey(), {info.spec, opened.fingerprint, 0, opened.by_content}, kBrick};
  task.as_of_ns = opened.as_of_ns;
  if (!opened.sparse_levels.empty()) run(reader, task);
  for (const std::size_t level : {std::size_t{0}, layouts.size() - 1}) {
    task.level = static_cast<std::uint16_t>(level);
    const LevelLayout& layout = layouts[level];
    read_tile(reader, task, layout, info.type,
              level == 0 ? BrickCoord{} : layout.cores().hi - BrickCoord::all(1), arena);
  }
  task.level = 0;
  if (layouts[0].cores().count() > 1)
    read_tile(reader, task, layouts[0], info.type, layouts[0].cores().hi - BrickCoord::all(1), arena);
}

}  // namespace

void read_files(std::string_view input) {
  static std::vector<std::byte> arena(16 * kMiB);
  ReaderTask open{.order = ReaderTask::Open(), .source = {{write_files(input)}, {}}};
  Reader reader(arena, {.cache = {scratch_folder() + "/cache", 4 * kMiB}, .max_whole_stream_bytes = kKiB},
                {});
  for (;;) {
    const ReaderOutcome opened = run(reader, open);
    if (opened.error()) throw Error(*opened.error());
    const auto& volume = std::get<ReaderOutcome::Described>(opened.body);
    const VolumeInfo& info = volume.info;
    read_volume(reader, volume, arena);
    VolumeSpec& spec = open.source.spec;
    if (spec.time + spec.channel > 0 || (info.time_points == 1 && info.channels == 1)) return;
    spec.time = info.time_points - 1;
    spec.channel = info.channels - 1;
  }
}

}  // namespace brickcache::fuzz
