#include "cache/reader/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <unordered_set>

#include "cache/reader/derived_chunks.h"
#include "cache/reader/pack.h"
#include "cache/reader/paste.h"
#include "cache/reader/preview.h"
#include "cache/reader/unpack.h"
#include "proto/byte_size.h"
#include "util/handle.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxOwnTileBytes = kMiB;
constexpr std::size_t kMaxWrittenNodes = 1 << 16;

/// The lowest layer of the octree that covers the written voxels in few enough nodes.
std::vector<NodeId> nodes_over(const std::vector<VoxelBox>& written, BrickFormat brick) {
  std::unordered_set<std::uint64_t> nodes;
  const auto fits_at = [&](int height) {
    const Grid<struct NodeUnit, BrickUnit> grid{BrickCoord::all(std::int64_t{1} << height)};
    nodes.clear();
    return std::ranges::all_of(written, [&](const VoxelBox& box) {
      const auto cells = grid.cells_touching(brick.touching(box) & NodeId::kAllBricks);
      if (static_cast<std::size_t>(cells.count()) > kMaxWrittenNodes) return false;
      cells.for_each(
          [&](auto at) { nodes.insert(NodeId::of_brick(grid.cell(at).lo).ancestor(height).bits()); });
      return nodes.size() <= kMaxWrittenNodes;
    });
  };
  for (int height = 0; !fits_at(height);) ++height;
  std::vector<NodeId> sorted(nodes.begin(), nodes.end());
  std::ranges::sort(sorted);
  return sorted;
}

}  // namespace

ReaderOutcome Reader::run(const ReaderTask& task) {
  errno = 0;  // libhdf5's failed allocations are told by it, and another file may have left ENOMEM there.
  SharedError failure;
  try {
    scratch_.unpacked = false;
    return std::visit([&](const auto& order) { return carry_out(task, order); }, task.order);
  } catch (const Error& error) {
    failure = std::make_shared<Error>(error);
  } catch (const std::system_error& error) {
    failure = std::make_shared<Error>(ErrorCode::system, error.what());
  }
  // What it keeps of its files may be of another state than the daemon knows.
  sources_.forget(task.source);
  return {ReaderOutcome::Failed{failure}};
}

ReaderOutcome Reader::carry_out(const ReaderTask& task, const ReaderTask::Adopt& order) {
  sources_.offer(task.source.fingerprint, std::make_shared<Listing>(order.listing));
  return {ReaderOutcome::Done()};
}

ReaderOutcome Reader::carry_out(const ReaderTask& task, ReaderTask::Open /*order*/) {
  SourceRef wanted = task.source;
  VolumeSpec& spec = wanted.spec;
  spec.path = resolved_path(spec.path);
  spec.labels = false;
  wanted.caller.other_mounts = false;
  const OpenSources::Entry& fresh = sources_.look(wanted);
  ReaderOutcome outcome{ReaderOutcome::Described{fresh.source.info, fresh.ref.fingerprint,
                                                 fresh.files.as_of_ns, fresh.ref.by_content,
                                                 fresh.files.lazy()}};
  auto& described = std::get<ReaderOutcome::Described>(outcome.body);
  described.info.spec.labels = fresh.source.holds_labels;
  if (task.source.caller.other_mounts) {
    outcome.files = fresh.files.identities();
    outcome.files.insert(outcome.files.begin(), FileIdentity::of(task.source.spec.path));
  }
  if (!described.by_content) described.to_watch = fresh.files.in_memory().to_watch();
  // The daemon adds to it, and must still be able to send it.
  std::size_t text_bytes =
      fresh.source.info.spacing_unit.size() + fresh.source.info.codec.size() + fresh.ref.spec.array.size();
  for (const std::string& name : fresh.source.info.axis_names) text_bytes += name.size();
  if (text_bytes > 16 * kMaxNameBytes) {
    throw Error(ErrorCode::over_limit, "the names of its array, axes and unit are past the limit of " +
                                           size_text(16 * kMaxNameBytes));
  }
  if (const SharedListing& listing = fresh.files.listing();
      listing && listing->bytes().size() < kMaxListedBytes / 2)
    described.listing = listing->bytes();
  for (std::size_t level = 0; level < fresh.source.levels.size(); ++level) {
    described.stream_bytes.push_back(
        static_cast<std::uint32_t>(std::min(fresh.source.levels[level]->stream_bytes, kMaxChunkBytes)));
    if (fresh.source.levels[level]->may_be_sparse())
      described.sparse_levels.push_back(static_cast<std::uint16_t>(level));
  }
  return outcome;
}

ReaderOutcome Reader::carry_out(const ReaderTask& task, ReaderTask::List /*order*/) {
  struct Found {};
  ReaderOutcome outcome{ReaderOutcome::Listed{{""}}};
  std::vector<std::string>& arrays = std::get<ReaderOutcome::Listed>(outcome.body).arrays;
  if (task.source.caller.other_mounts) outcome.files = {FileIdentity::of(task.source.spec.path)};
  try {
    Files files;
    open_source({task.source.spec, files, scratch_,
                 [&](const auto& names) {
                   arrays = names;
                   throw Found();  // NOLINT(bugprone-std-exception-baseclass)
                 },
                 task.source.caller, [this] { sources_.forget_changed_hdf5(); }});
  } catch (const Found&) {  // NOLINT(bugprone-empty-catch): the rest of the open is not needed.
  } catch (const Error& error) {
    // A file's one array is there even if its axes are in doubt.
    if (error.code() != ErrorCode::ambiguous) throw;
  }
  std::size_t bytes = 0;
  for (const std::string& name : arrays) bytes += name.size() + 16;
  if (bytes > kMaxListedBytes)
    throw Error(ErrorCode::over_limit,
                "the names of its arrays are past the limit of " + size_text(kMaxListedBytes));
  return outcome;
}

ReaderOutcome Reader::carry_out(const ReaderTask& task, const ReaderTask::Recheck& order) {
  if (!sources_.find(task).files.are_as_they_were(order.files)) throw_changed();
  return {ReaderOutcome::Done()};
}

ReaderOutcome Reader::carry_out(const ReaderTask& task, ReaderTask::Survey /*order*/) {
  ReaderOutcome::Surveyed surveyed;
  OpenSources::Entry& open = sources_.find(task);
  if (const auto written = open.source.levels.at(task.level)->written())
    surveyed.written = nodes_over(*written, task.brick);
  open.files.require_unchanged();
  return {surveyed};
}

ReaderOutcome Reader::carry_out(const ReaderTask& task, const ReaderTask::Read& order) {
  if (task.derived) return {read_derived(task, order, *task.derived)};
  std::vector<VoxelBox> tiles;
  for (const TileStep& step : order.steps) {
    if (step.decode && !step.packed) tiles.push_back(step.box);
  }
  // Tiles that are in the arena need no file.
  OpenSources::Entry* open = tiles.empty() ? nullptr : &sources_.find(task);
  const Bytes room = arena_.subspan(order.workspace.offset, order.workspace.bytes);
  std::optional<Workspace> workspace;
  Handle<Array*> prepared;
  ReaderOutcome::Steps results;
  if (open != nullptr) {
    Array& array = *open->source.levels.at(task.level);
    if (!order.pack && (!room.empty() || array.level.chunk_bytes > limits_.chunk_bytes))
      workspace.emplace(room);
    // What the array has fetched and not used may lie in the workspace.
    prepared = {&array, [](Array* done) { done->prepare({}); }};
    array.prepare(tiles);
    if (order.pack) results = pack_tiles(array, tiles, *order.pack, room);
  }
  for (const TileStep& step : std::span(order.steps).subspan(results.size()))
    results.push_back(read_step(task, order, step, open));
  if (open == nullptr) return {std::move(results)};
  open->files.require_unchanged();
  return {std::move(results), open->files.take_used()};
}

StepResult Reader::read_step(const ReaderTask& task, const ReaderTask::Read& order, const TileStep& step,
                             OpenSources::Entry*& open) {
  const VoxelType type = order.type;
  const VoxelBox volume{{}, order.shape};
  std::byte* const in_arena = &arena_[step.offset];
  VoxelView tile{in_arena, step.box, width_of(type)};
  const bool own = step.decode && !step.blocks.empty() && tile.bytes() <= kMaxOwnTileBytes;
  if (own) {
    own_tile_.resize(std::max(own_tile_.size(), tile.bytes()));
    tile.data = own_tile_.data();
  }
  StepResult result;
  const bool from_file =
      step.decode && !(step.packed && unpack_tile(&arena_[step.packed->offset], step.packed->size, tile));
  bool shuffled = false;
  if (from_file) {
    if (open == nullptr) open = &sources_.find(task);
    Array& source = *open->source.levels.at(task.level);
    shuffled = own && source.read_shuffled(tile);
    if (!shuffled) result.damage = source.read(tile);
  }
  if (step.blocks.empty()) {
    result.zero = all_zero(tile.as_const(), tile.box);
    return result;
  }
  // Before the paste: nothing from a changed file may reach a block.
  if (from_file) open->files.require_unchanged();

  std::vector<VoxelView> blocks;
  blocks.reserve(step.blocks.size());
  for (const BlockPlace& block : step.blocks)
    blocks.push_back({&arena_[block.offset], block.box, tile.width});
  if (shuffled) {
    result.bricks =
        paste_shuffled(tile.as_const(), blocks, step.keep ? in_arena : nullptr, volume, task.brick, type);
    return result;
  }
  for (const VoxelView& block : blocks)
    result.bricks.push_back(paste(tile.as_const(), block, volume, task.brick, type));
  if (own && step.keep) std::copy_n(tile.data, tile.bytes(), in_arena);
  return result;
}

ReaderOutcome::Steps Reader::read_derived(const ReaderTask& task, const ReaderTask::Read& order,
                                          const DerivedLevel& level) {
  const LevelStore store = store_of(task);
  const std::size_t width = width_of(level.type);
  ReaderOutcome::Steps results;
  for (const TileStep& step : order.steps) {
    StepResult& result = results.emplace_back();
    const VoxelView tile{&arena_[step.offset], step.box, width};
    try {
      // Loaded even if it is in the arena, since its range is not.
      const ValueRange below = load_chunk(store, level.index, task.brick, tile);
      for (const BlockPlace& block : step.blocks) {
        auto& pasted =
            result.bricks.emplace_back(paste(tile.as_const(), {&arena_[block.offset], block.box, width},
                                             {{}, level.shape}, task.brick, level.type));
        const BrickBox bricks = task.brick.covering(block.box.grown(-task.brick.ghost));
        const BrickCoord owner = task.brick.covering(step.box).lo;
        if (bricks.contains(owner))
          pasted.push_back({static_cast<std::uint16_t>(bricks.index_of(owner)), false, below});
      }
    } catch (const Error& error) {
      result.damage.push_back({step.box, std::make_shared<Error>(error)});
    }
  }
  return results;
}

ReaderOutcome Reader::carry_out(const ReaderTask& task, const ReaderTask::Derive& order) {
  if (!task.derived) throw Error(ErrorCode::protocol, "a stored level is not derived");
  const LevelStore store = store_of(task);
  if (!order.inputs.empty()) build_chunk(store, task, order, *task.derived, arena_);
  return {ReaderOutcome::Derived{!order.inputs.empty() ||
                                 store.has(LevelStore::chunk_name(task.derived->index, order.brick))}};
}

ReaderOutcome Reader::carry_out(const ReaderTask& task, ReaderTask::Sample /*order*/) {
  constexpr const char* kName = "preview";
  OpenSources::Entry& open = sources_.find(task);
  const LevelStore store = store_of(task);
  ReaderOutcome outcome{Preview()};
  auto& preview = std::get<Preview>(outcome.body);
  preview.shape = preview_shape(open.source.info.levels[0].shape);
  preview.values.resize(static_cast<std::size_t>(preview.shape.product()));
  if (store.load(kName, std::as_writable_bytes(std::span(preview.values)), sizeof(float))) return outcome;
  preview = sample_preview(open.source, limits_.chunk_bytes);
  open.files.require_unchanged();
  outcome.used = open.files.take_used();
  if (open.source.info.levels[0].chunk_bytes > limits_.chunk_bytes) return outcome;
  try {
    store.save(kName, std::as_bytes(std::span(preview.values)), sizeof(float), {});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): keeping it only saves the next caller some time.
  }
  return outcome;
}

}  // namespace brickcache
