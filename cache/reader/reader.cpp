#include "cache/reader/reader.h"

#include <fmt/format.h>
#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <unordered_set>

#include "cache/reader/derived_chunks.h"
#include "cache/reader/paste.h"
#include "cache/reader/preview.h"
#include "proto/byte_size.h"
#include "util/os/mapping.h"
#include "util/os/unix_socket.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxOpenSources = 4;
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

/// Whatever size a damaged header claims, and whichever library believes it, the machine's memory is safe.
void cap_heap(std::uint64_t decoding_bytes) {
  constexpr std::uint64_t kForHeadersBytes = kGiB;
  std::array<std::uint64_t, 6> pages{};  // The last is the data segment's.
  std::ifstream statm("/proc/self/statm");
  for (std::uint64_t& field : pages) statm >> field;
  rlimit limit{};
  if (!statm || ::getrlimit(RLIMIT_DATA, &limit) != 0) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur,
                                    pages.back() * ::getpagesize() + kForHeadersBytes + 4 * decoding_bytes);
  ::setrlimit(RLIMIT_DATA, &limit);
}

}  // namespace

ReaderOutcome Reader::run(const ReaderTask& task) {
  errno = 0;  // libhdf5's failed allocations are told by it, and another file may have left ENOMEM there.
  ReaderOutcome failed;
  try {
    scratch_.unpacked = false;
    return carry_out(task);
  } catch (const Error& error) {
    failed.result.error = std::make_shared<Error>(error);
  } catch (const std::system_error& error) {
    failed.result.error = std::make_shared<Error>(ErrorCode::system, error.what());
  }
  // What it keeps of its files may be of another state than the daemon knows.
  sources_.remove_if([&](const OpenSource& open) { return open.ref == task.source; });
  return failed;
}

ReaderOutcome Reader::carry_out(const ReaderTask& task) {
  using enum ReaderTask::Kind;
  if (task.kind == open) return describe(task);
  if (task.kind == list) return this->list(task);
  if (task.kind == recheck) return this->recheck(task);
  if (task.kind == survey) return this->survey(task);
  if (task.kind == preview) return this->preview(task);
  if (!task.derived) return this->read(task);
  return task.kind == read ? read_derived(task, *task.derived) : this->derive(task, *task.derived);
}

/// libhdf5 shares one file's metadata among all its ids, so a stale id would leak into a new one.
void Reader::forget_changed() {
  sources_.remove_if([](const OpenSource& old) { return !old.files.all_unchanged(); });
}

/// The first look decides how the files are told apart, and other readers follow it.
Reader::OpenSource& Reader::open(const SourceRef& wanted, bool first_look) {
  forget_changed();
  if (sources_.size() == kMaxOpenSources) sources_.pop_back();
  std::list<OpenSource> opening(1);
  OpenSource& fresh = opening.front();
  try {
    fresh.source = open_source(
        {.spec = wanted.spec, .files = fresh.files, .scratch = scratch_, .caller = wanted.caller});
  } catch (const Error&) {
    if (!fresh.files.all_unchanged()) throw_changed();
    throw;
  }
  if (first_look) fresh.files.expose_mapped_writes();
  const bool by_content = wanted.by_content || (first_look && fresh.files.in_memory().need_hashing());
  if (by_content) fresh.files.hash_memory_files();
  fresh.files.require_unchanged();
  // A library may pass over a part that it failed to read. Two readers that then disagree must not share
  // blocks.
  const VolumeInfo& info = fresh.source.info;
  for (const LevelInfo& level : info.levels)
    fresh.files.add_text(fmt::format("{} {} {} {}", traits_of(info.type).name, to_string(level.shape),
                                     info.time_points, info.channels));
  fresh.ref = {fresh.source.info.spec, fresh.files.fingerprint(), wanted.epoch, by_content, wanted.caller};
  sources_.splice(sources_.begin(), opening);
  return fresh;
}

Reader::OpenSource& Reader::find(const ReaderTask& task) {
  if (const auto found = std::ranges::find(sources_, task.source, &OpenSource::ref);
      found != sources_.end()) {
    sources_.splice(sources_.begin(), sources_, found);
  } else {
    try {
      open(task.source, false);
    } catch (const Error& error) {
      // It opened before. Only a server, or the system, can fail without a change.
      if (is_url(task.source.spec.path) || error.code() == ErrorCode::system || scratch_.unpacked) throw;
      throw Error(ErrorCode::changed,
                  std::string("it changed after it was opened, and now: ") + error.what());
    }
    if (sources_.front().ref.fingerprint != task.source.fingerprint) throw_changed();
  }
  OpenSource& open = sources_.front();
  open.files.as_of_ns = task.as_of_ns;
  open.files.witnesses = task.used;
  open.files.take_used();
  open.files.require_unchanged();
  return open;
}

ReaderOutcome Reader::describe(const ReaderTask& task) {
  SourceRef wanted = task.source;
  VolumeSpec& spec = wanted.spec;
  std::error_code lost;
  if (const std::string resolved = is_url(spec.path) ? "" : std::filesystem::canonical(spec.path, lost);
      !resolved.empty())
    spec.path = resolved;
  spec.labels = false;
  wanted.caller.other_mounts = false;
  const OpenSource& fresh = open(wanted, true);
  ReaderOutcome outcome;
  if (task.source.caller.other_mounts) {
    outcome.files = fresh.files.identities();
    outcome.files.insert(outcome.files.begin(), FileIdentity::of(task.source.spec.path));
  }
  outcome.by_content = fresh.ref.by_content;
  if (!outcome.by_content) outcome.to_watch = fresh.files.in_memory().to_watch();
  outcome.info = fresh.source.info;
  // The daemon adds to it, and must still be able to send it.
  std::size_t text_bytes =
      fresh.source.info.spacing_unit.size() + fresh.source.info.codec.size() + fresh.ref.spec.array.size();
  for (const std::string& name : fresh.source.info.axis_names) text_bytes += name.size();
  if (text_bytes > 16 * kMaxNameBytes) {
    throw Error(ErrorCode::over_limit, "the names of its array, axes and unit are past the limit of " +
                                           size_text(16 * kMaxNameBytes));
  }
  outcome.fingerprint = fresh.ref.fingerprint;
  outcome.lazy = fresh.files.lazy();
  outcome.as_of_ns = fresh.files.as_of_ns;
  for (std::size_t level = 0; level < fresh.source.levels.size(); ++level) {
    if (fresh.source.levels[level]->may_be_sparse())
      outcome.sparse_levels.push_back(static_cast<std::uint16_t>(level));
  }
  return outcome;
}

ReaderOutcome Reader::list(const ReaderTask& task) {
  forget_changed();
  struct Found {};
  ReaderOutcome outcome;
  outcome.arrays = {""};
  if (task.source.caller.other_mounts) outcome.files = {FileIdentity::of(task.source.spec.path)};
  try {
    Files files;
    open_source({task.source.spec, files, scratch_,
                 [&](const auto& names) {
                   outcome.arrays = names;
                   throw Found();  // NOLINT(bugprone-std-exception-baseclass)
                 },
                 task.source.caller});
  } catch (const Found&) {  // NOLINT(bugprone-empty-catch): the rest of the open is not needed.
  } catch (const Error& error) {
    // A file's one array is there even if its axes are in doubt.
    if (error.code() != ErrorCode::ambiguous) throw;
  }
  std::size_t bytes = 0;
  for (const std::string& name : outcome.arrays) bytes += name.size() + 16;
  if (bytes > kMaxListedBytes)
    throw Error(ErrorCode::over_limit,
                "the names of its arrays are past the limit of " + size_text(kMaxListedBytes));
  return outcome;
}

ReaderOutcome Reader::recheck(const ReaderTask& task) {
  if (!find(task).files.are_as_they_were(task.used)) throw_changed();
  return {};
}

ReaderOutcome Reader::survey(const ReaderTask& task) {
  ReaderOutcome outcome;
  OpenSource& open = find(task);
  if (const auto written = open.source.levels.at(task.level)->written())
    outcome.written = nodes_over(*written, task.brick);
  open.files.require_unchanged();
  return outcome;
}

ReaderOutcome Reader::read(const ReaderTask& task) {
  OpenSource& open = find(task);
  std::vector<VoxelBox> tiles;
  for (const TileStep& step : task.steps) {
    if (step.decode) tiles.push_back(step.box);
  }
  open.source.levels.at(task.level)->prepare(tiles);
  ReaderOutcome outcome;
  for (const TileStep& step : task.steps) outcome.result.steps.push_back(read_step(task, open, step));
  outcome.used = open.files.take_used();
  return outcome;
}

StepResult Reader::read_step(const ReaderTask& task, OpenSource& open, const TileStep& step) {
  Array& source = *open.source.levels[task.level];
  const VoxelType type = source.stored.type;
  const VoxelBox volume = source.level.box();
  std::byte* const in_arena = &arena_[step.offset];
  VoxelView tile{in_arena, step.box, width_of(type)};
  const bool own = step.decode && tile.bytes() <= kMaxOwnTileBytes;
  if (own) {
    own_tile_.resize(std::max(own_tile_.size(), tile.bytes()));
    tile.data = own_tile_.data();
  }
  StepResult result;
  const bool shuffled = own && source.read_shuffled(tile);
  if (step.decode && !shuffled) result.damage = source.read(tile);
  // Before the paste: nothing from a changed file may reach a block.
  if (step.decode) open.files.require_unchanged();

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

ReaderOutcome Reader::read_derived(const ReaderTask& task, const DerivedLevel& level) {
  const LevelStore store = store_of(task);
  const std::size_t width = width_of(level.type);
  ReaderOutcome outcome;
  for (const TileStep& step : task.steps) {
    StepResult& result = outcome.result.steps.emplace_back();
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
  return outcome;
}

ReaderOutcome Reader::derive(const ReaderTask& task, const DerivedLevel& level) {
  const LevelStore store = store_of(task);
  ReaderOutcome outcome;
  if (!task.inputs.empty()) build_chunk(store, task, level, arena_);
  outcome.stored = !task.inputs.empty() || store.has(LevelStore::chunk_name(level.index, task.chunk));
  return outcome;
}

ReaderOutcome Reader::preview(const ReaderTask& task) {
  constexpr const char* kName = "preview";
  OpenSource& open = find(task);
  const LevelStore store = store_of(task);
  ReaderOutcome outcome;
  Preview& preview = outcome.preview;
  preview.shape = preview_shape(open.source.info.levels[0].shape);
  preview.values.resize(static_cast<std::size_t>(preview.shape.product()));
  if (store.load(kName, std::as_writable_bytes(std::span(preview.values)), sizeof(float))) return outcome;
  preview = sample_preview(open.source);
  open.files.require_unchanged();
  outcome.used = open.files.take_used();
  try {
    store.save(kName, std::as_bytes(std::span(preview.values)), sizeof(float), {});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): keeping it only saves the next caller some time.
  }
  return outcome;
}

bool is_reader_call(int argc, char** argv) {
  return argc == 6 && std::string_view(argv[1]) == kReaderArgument;
}

// The libraries cannot be trusted after a failed allocation, so the reader ends, and another takes over.
int reader_main(char** argv) try {
  std::set_new_handler([] { std::_Exit(kReaderOutOfMemory); });
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A daemon that died before that sent no signal, and may have left a task that hangs. Its socket does not
  // tell: that stays open until its last thread has freed its memory.
  if (::getppid() != std::stoi(argv[5])) return 0;
  ::prctl(PR_SET_NAME, "brick-reader");
  cap_heap(std::stoull(argv[4]));
  // When memory runs out, the kernel should end a reader, which costs one job, and not the daemon.
  std::ofstream("/proc/self/oom_score_adj") << 800;
  // Or a reader that is handed a job takes the daemon's core, and the others wait for theirs.
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
  // Chunk buffers come and go at one size: keep them, rather than fault them in each time.
  ::mallopt(M_MMAP_THRESHOLD, 16 * kMiB);
  ::mallopt(M_TRIM_THRESHOLD, 4 * kMiB);
  const Mapping arena(Descriptor(kReaderArena), Mapping::Access::write);
  Reader reader(arena.bytes(),
                {.cache = {argv[2], std::stoull(argv[3])}, .progress = [&](std::uint64_t bytes_left) {
                   ReaderOutcome sign_of_life;
                   sign_of_life.unfinished = true;
                   sign_of_life.bytes_left = bytes_left;
                   send_all(kReaderSocket, encode_outcome(sign_of_life));
                 }});
  FrameReader frames;
  Descriptor none;
  for (;;) {
    while (const auto payload = frames.next()) {
      if (!send_all(kReaderSocket, encode_outcome(reader.run(decode_task(*payload))))) return 0;
    }
    const ssize_t received = receive_some(kReaderSocket, frames.space(), none);
    if (received <= 0) return 0;
    frames.commit(static_cast<std::size_t>(received));
  }
} catch (const std::bad_alloc&) {
  std::_Exit(kReaderOutOfMemory);
}

}  // namespace brickcache
