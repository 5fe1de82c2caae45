#include "cache/reader/protocol.h"

#include <algorithm>

#include "proto/wire.h"
#include "reader_generated.h"

namespace brickcache {

namespace reading {

bool is_aligned(const Task* /*of_the_daemons_own*/) {
  return true;
}

bool is_aligned(const Outcome* outcome) {
  return wire::is_aligned(outcome->info()) && wire::lists_are_aligned(outcome->written());
}

}  // namespace reading

namespace {

using brickcache::from_wire;
using brickcache::to_wire;

template <class T>
std::unique_ptr<T> boxed(T value) {
  return std::make_unique<T>(std::move(value));
}

using WireUsed = std::vector<std::unique_ptr<reading::UsedT>>;

WireUsed to_wire(const std::vector<UsedFile>& used) {
  WireUsed files(used.size());
  std::ranges::transform(used, files.begin(), [](const UsedFile& file) {
    return boxed(reading::UsedT{{}, file.name, file.stamp, file.changed_ns});
  });
  return files;
}

std::vector<UsedFile> from_wire(const WireUsed& files) {
  std::vector<UsedFile> used(files.size());
  std::ranges::transform(files, used.begin(), [](const auto& file) {
    return UsedFile{file->name, file->stamp, file->changed_ns};
  });
  return used;
}

template <class Native>
Frame pack(const Native& root) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Native::TableType::Pack(builder, &root));
  return make_frame(builder);
}

template <class Native>
Native unpack(Payload payload) {
  Native root;
  verified<typename Native::TableType>(payload).UnPackTo(&root);
  return root;
}

}  // namespace

Frame encode_task(const ReaderTask& task) {
  reading::TaskT out;
  out.kind = static_cast<std::uint8_t>(task.kind);
  if (const auto& level = task.derived) {
    out.derived = boxed(reading::Derived(
        level->index, static_cast<std::uint8_t>(level->type), to_wire(level->shape),
        to_wire(level->finer_shape), to_wire(level->factor), level->missing.first, level->missing.second));
  }
  out.chunk = NodeId::of_brick(task.chunk).bits();
  for (const DeriveInput& input : task.inputs) {
    out.inputs.emplace_back(NodeId::of_brick(input.chunk).bits(), static_cast<std::uint8_t>(input.from),
                            reading::Block(input.block.offset, to_wire(input.block.box)),
                            to_wire(input.range));
  }
  out.spec = boxed(to_wire(task.source.spec));
  out.spec->caller = to_wire(task.source.caller);
  out.state = boxed(reading::State(task.source.fingerprint.high, task.source.fingerprint.low,
                                   task.source.epoch, task.as_of_ns, task.source.by_content));
  out.level = task.level;
  out.listing = task.listing;
  out.workspace_offset = task.workspace.offset;
  out.workspace_bytes = task.workspace.bytes;
  out.used = to_wire(task.used);
  out.brick = task.brick.size;
  out.ghost = task.brick.ghost;
  for (const TileStep& step : task.steps) {
    reading::StepT& packed = *out.steps.emplace_back(boxed(reading::StepT()));
    packed.box = boxed(to_wire(step.box));
    packed.offset = step.offset;
    packed.decode = step.decode;
    packed.keep = step.keep;
    for (const BlockPlace& block : step.blocks) packed.blocks.emplace_back(block.offset, to_wire(block.box));
  }
  return pack(out);
}

ReaderTask decode_task(Payload payload) {
  const auto in = unpack<reading::TaskT>(payload);
  ReaderTask task{static_cast<ReaderTask::Kind>(in.kind),
                  {from_wire(*in.spec),
                   {in.state->high(), in.state->low()},
                   in.state->epoch(),
                   in.state->by_content(),
                   from_wire(in.spec->caller)},
                  {in.brick, in.ghost}};
  if (const auto& level = in.derived) {
    task.derived = {level->index(),
                    static_cast<VoxelType>(level->type()),
                    from_wire(level->shape()),
                    from_wire(level->finer_shape()),
                    from_wire(level->factor()),
                    {level->missing_value(), level->other_missing_value()}};
  }
  task.chunk = NodeId(in.chunk).coord();
  for (const reading::Input& input : in.inputs) {
    task.inputs.push_back({NodeId(input.chunk()).coord(),
                           static_cast<DeriveInput::From>(input.from()),
                           {input.block().offset(), from_wire(input.block().box())},
                           from_wire(input.range())});
  }
  task.level = in.level;
  task.listing = in.listing;
  task.workspace = {in.workspace_offset, in.workspace_bytes};
  task.as_of_ns = in.state->as_of_ns();
  task.used = from_wire(in.used);
  for (const auto& packed : in.steps) {
    TileStep& step = task.steps.emplace_back(
        TileStep{from_wire(*packed->box), packed->offset, packed->decode, {}, packed->keep});
    for (const reading::Block& block : packed->blocks)
      step.blocks.push_back({block.offset(), from_wire(block.box())});
  }
  return task;
}

Frame encode_outcome(const ReaderOutcome& outcome) {
  reading::OutcomeT out;
  if (outcome.result.error) out.failure = boxed(to_wire(*outcome.result.error));
  if (outcome.info) out.info = boxed(to_wire(*outcome.info));
  out.state = boxed(reading::State(outcome.fingerprint.high, outcome.fingerprint.low, 0, outcome.as_of_ns,
                                   outcome.by_content));
  out.to_watch = outcome.to_watch;
  out.files = to_wire(outcome.files);
  out.arrays = outcome.arrays;
  out.listing = outcome.listing;
  out.lazy = outcome.lazy;
  out.sparse_levels = outcome.sparse_levels;
  out.used = to_wire(outcome.used);
  out.unfinished = outcome.unfinished;
  out.preview = boxed(to_wire(outcome.preview));
  out.stored = outcome.stored;
  out.bytes_left = outcome.bytes_left;
  out.surveyed = outcome.written.has_value();
  for (const NodeId node : outcome.written.value_or(std::vector<NodeId>()))
    out.written.push_back(node.bits());
  for (const StepResult& step : outcome.result.steps) {
    reading::StepResultT& packed = *out.steps.emplace_back(boxed(reading::StepResultT()));
    packed.zero = step.zero;
    for (const Damage& damage : step.damage) {
      reading::DamageT& entry = *packed.damage.emplace_back(boxed(reading::DamageT()));
      entry.box = boxed(to_wire(damage.box));
      entry.failure = boxed(to_wire(*damage.error));
    }
    for (const auto& bricks : step.bricks) {
      reading::PastedT& block = *packed.blocks.emplace_back(boxed(reading::PastedT()));
      for (const PastedBrick& brick : bricks)
        block.bricks.emplace_back(brick.index, brick.nonzero, to_wire(brick.range));
    }
  }
  return pack(out);
}

ReaderOutcome decode_outcome(Payload payload) {
  auto in = unpack<reading::OutcomeT>(payload);
  ReaderOutcome outcome;
  if (in.failure) outcome.result.error = std::make_shared<Error>(from_wire(*in.failure));
  if (in.info) outcome.info = from_wire(*in.info);
  outcome.fingerprint = {in.state->high(), in.state->low()};
  outcome.as_of_ns = in.state->as_of_ns();
  outcome.arrays = std::move(in.arrays);
  outcome.listing = std::move(in.listing);
  outcome.lazy = in.lazy;
  outcome.sparse_levels = in.sparse_levels;
  outcome.used = from_wire(in.used);
  outcome.unfinished = in.unfinished;
  outcome.preview = from_wire(*in.preview);
  outcome.stored = in.stored;
  outcome.bytes_left = in.bytes_left;
  outcome.by_content = in.state->by_content();
  outcome.to_watch = std::move(in.to_watch);
  outcome.files = from_wire(in.files);
  if (in.surveyed) outcome.written.emplace(in.written.begin(), in.written.end());
  for (const auto& packed : in.steps) {
    StepResult& step = outcome.result.steps.emplace_back();
    step.zero = packed->zero;
    for (const auto& damage : packed->damage) {
      step.damage.push_back({from_wire(*damage->box), std::make_shared<Error>(from_wire(*damage->failure))});
    }
    for (const auto& block : packed->blocks) {
      auto& bricks = step.bricks.emplace_back();
      for (const reading::Brick& brick : block->bricks)
        bricks.push_back({brick.index(), brick.nonzero(), from_wire(brick.range())});
    }
  }
  return outcome;
}

}  // namespace brickcache
