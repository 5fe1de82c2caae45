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
  const Described* described = outcome->body_as_Described();
  const Surveyed* surveyed = outcome->body_as_Surveyed();
  return (described == nullptr || wire::is_aligned(described->info())) &&
         (surveyed == nullptr || wire::lists_are_aligned(surveyed->written()));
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

using Task = ReaderTask;
using Outcome = ReaderOutcome;

reading::OpenT to_wire(Task::Open /*order*/) {
  return {};
}
reading::ListT to_wire(Task::List /*order*/) {
  return {};
}
reading::RecheckT to_wire(const Task::Recheck& order) {
  reading::RecheckT out;
  out.files = to_wire(order.files);
  return out;
}
reading::SurveyT to_wire(Task::Survey /*order*/) {
  return {};
}
reading::SampleT to_wire(Task::Sample /*order*/) {
  return {};
}
reading::AdoptT to_wire(const Task::Adopt& order) {
  return {{}, order.listing};
}

std::unique_ptr<reading::PackedSize> to_wire(const PackedSize& size) {
  return boxed(reading::PackedSize(size.bytes, size.decoded_bytes, size.streams, size.kinds));
}

PackedSize from_wire(const reading::PackedSize& in) {
  return {in.bytes(), in.decoded_bytes(), in.streams(), in.kinds()};
}

reading::ReadT to_wire(const Task::Read& order) {
  reading::ReadT out;
  out.workspace_offset = order.workspace.offset;
  out.workspace_bytes = order.workspace.bytes;
  if (order.pack) out.pack = static_cast<std::uint8_t>(*order.pack);
  out.type = static_cast<std::uint8_t>(order.type);
  out.shape = boxed(to_wire(order.shape));
  for (const TileStep& step : order.steps) {
    reading::StepT& packed = *out.steps.emplace_back(boxed(reading::StepT()));
    packed.box = boxed(to_wire(step.box));
    packed.offset = step.offset;
    packed.decode = step.decode;
    packed.keep = step.keep;
    if (step.packed) {
      packed.packed_offset = step.packed->offset;
      packed.packed = to_wire(step.packed->size);
    }
    for (const BlockPlace& block : step.blocks) packed.blocks.emplace_back(block.offset, to_wire(block.box));
  }
  return out;
}

Task::Read from_wire(const reading::ReadT& in) {
  Task::Read order{{},
                   {in.workspace_offset, in.workspace_bytes},
                   {},
                   static_cast<VoxelType>(in.type),
                   from_wire(*in.shape)};
  if (in.pack) order.pack = static_cast<PackAs>(*in.pack);
  for (const auto& packed : in.steps) {
    TileStep& step = order.steps.emplace_back(
        TileStep{from_wire(*packed->box), packed->offset, packed->decode, {}, packed->keep});
    if (packed->packed) step.packed = {packed->packed_offset, from_wire(*packed->packed)};
    for (const reading::Block& block : packed->blocks)
      step.blocks.push_back({block.offset(), from_wire(block.box())});
  }
  return order;
}

reading::DeriveT to_wire(const Task::Derive& order) {
  reading::DeriveT out;
  out.brick = NodeId::of_brick(order.brick).bits();
  for (const DeriveInput& input : order.inputs) {
    out.inputs.emplace_back(NodeId::of_brick(input.chunk).bits(), static_cast<std::uint8_t>(input.from),
                            reading::Block(input.block.offset, to_wire(input.block.box)),
                            to_wire(input.range));
  }
  return out;
}

Task::Derive from_wire(const reading::DeriveT& in) {
  Task::Derive order{NodeId(in.brick).coord(), {}};
  for (const reading::Input& input : in.inputs) {
    order.inputs.push_back({NodeId(input.brick()).coord(),
                            static_cast<DeriveInput::From>(input.from()),
                            {input.block().offset(), from_wire(input.block().box())},
                            from_wire(input.range())});
  }
  return order;
}

Task::Order from_wire(const reading::OrderUnion& in) {
  if (in.AsOpen() != nullptr) return Task::Open();
  if (in.AsList() != nullptr) return Task::List();
  if (const auto* recheck = in.AsRecheck()) return Task::Recheck{from_wire(recheck->files)};
  if (in.AsSurvey() != nullptr) return Task::Survey();
  if (in.AsSample() != nullptr) return Task::Sample();
  if (const auto* read = in.AsRead()) return from_wire(*read);
  if (const auto* derive = in.AsDerive()) return from_wire(*derive);
  if (const auto* adopt = in.AsAdopt()) return Task::Adopt{adopt->listing};
  throw Error(ErrorCode::protocol, "a reader's task is of no known kind");
}

reading::ListedT to_wire(const Outcome::Listed& listed) {
  return {{}, listed.arrays};
}
reading::DoneT to_wire(Outcome::Done /*done*/) {
  return {};
}
reading::StoredT to_wire(Outcome::Derived derived) {
  return {{}, derived.stored};
}
reading::UnfinishedT to_wire(Outcome::Unfinished unfinished) {
  return {{}, unfinished.bytes_left};
}
wire::FailureT to_wire(const Outcome::Failed& failed) {
  return to_wire(*failed.error);
}

reading::DescribedT to_wire(const Outcome::Described& volume) {
  reading::DescribedT out;
  out.info = boxed(to_wire(volume.info));
  out.state = boxed(
      reading::State(volume.fingerprint.high, volume.fingerprint.low, 0, volume.as_of_ns, volume.by_content));
  out.listing = volume.listing;
  out.lazy = volume.lazy;
  out.sparse_levels = volume.sparse_levels;
  out.to_watch = volume.to_watch;
  out.stream_bytes = volume.stream_bytes;
  return out;
}

Outcome::Described from_wire(const reading::DescribedT& in) {
  return {from_wire(*in.info),
          {in.state->high(), in.state->low()},
          in.state->as_of_ns(),
          in.state->by_content(),
          in.lazy,
          in.listing,
          in.sparse_levels,
          in.to_watch,
          in.stream_bytes};
}

reading::SurveyedT to_wire(const Outcome::Surveyed& surveyed) {
  reading::SurveyedT out;
  out.known = surveyed.written.has_value();
  for (const NodeId node : surveyed.written.value_or(std::vector<NodeId>()))
    out.written.push_back(node.bits());
  return out;
}

Outcome::Surveyed from_wire(const reading::SurveyedT& in) {
  if (!in.known) return {};
  return {std::vector<NodeId>(in.written.begin(), in.written.end())};
}

reading::StepsT to_wire(const Outcome::Steps& steps) {
  reading::StepsT out;
  for (const StepResult& step : steps) {
    reading::StepResultT& packed = *out.steps.emplace_back(boxed(reading::StepResultT()));
    packed.zero = step.zero;
    if (step.packed) packed.packed = to_wire(*step.packed);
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
  return out;
}

Outcome::Steps from_wire(const reading::StepsT& in) {
  Outcome::Steps steps;
  for (const auto& packed : in.steps) {
    StepResult& step = steps.emplace_back();
    step.zero = packed->zero;
    if (packed->packed) step.packed = from_wire(*packed->packed);
    for (const auto& damage : packed->damage) {
      step.damage.push_back({from_wire(*damage->box), std::make_shared<Error>(from_wire(*damage->failure))});
    }
    for (const auto& block : packed->blocks) {
      auto& bricks = step.bricks.emplace_back();
      for (const reading::Brick& brick : block->bricks)
        bricks.push_back({brick.index(), brick.nonzero(), from_wire(brick.range())});
    }
  }
  return steps;
}

Outcome from_wire(const reading::ResultUnion& in) {
  if (const auto* described = in.AsDescribed()) return {from_wire(*described)};
  if (const auto* listed = in.AsListed()) return {Outcome::Listed{listed->arrays}};
  if (in.AsDone() != nullptr) return {Outcome::Done()};
  if (const auto* surveyed = in.AsSurveyed()) return {from_wire(*surveyed)};
  if (const auto* preview = in.AsPreview()) return {from_wire(*preview)};
  if (const auto* steps = in.AsSteps()) return {from_wire(*steps)};
  if (const auto* stored = in.AsStored()) return {Outcome::Derived{stored->stored}};
  if (const auto* unfinished = in.AsUnfinished()) return {Outcome::Unfinished{unfinished->bytes_left}};
  if (const auto* failure = in.AsFailure()) return Outcome::failure(from_wire(*failure));
  throw Error(ErrorCode::protocol, "a reader's outcome is of no known kind");
}

}  // namespace

Frame encode_task(const ReaderTask& task) {
  reading::TaskT out;
  std::visit([&](const auto& order) { out.order.Set(to_wire(order)); }, task.order);
  if (const auto& level = task.derived) {
    out.derived = boxed(reading::Derived(
        level->index, static_cast<std::uint8_t>(level->type), to_wire(level->shape),
        to_wire(level->finer_shape), to_wire(level->factor), level->missing.first, level->missing.second));
  }
  out.spec = boxed(to_wire(task.source.spec));
  out.spec->caller = to_wire(task.source.caller);
  out.state = boxed(reading::State(task.source.fingerprint.high, task.source.fingerprint.low,
                                   task.source.epoch, task.as_of_ns, task.source.by_content));
  out.level = task.level;
  out.witnesses = to_wire(task.witnesses);
  out.brick = task.brick.size;
  out.ghost = task.brick.ghost;
  return pack(out);
}

ReaderTask decode_task(Payload payload) {
  const auto in = unpack<reading::TaskT>(payload);
  ReaderTask task{from_wire(in.order),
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
  task.level = in.level;
  task.as_of_ns = in.state->as_of_ns();
  task.witnesses = from_wire(in.witnesses);
  return task;
}

Frame encode_outcome(const ReaderOutcome& outcome) {
  reading::OutcomeT out;
  std::visit([&](const auto& body) { out.body.Set(to_wire(body)); }, outcome.body);
  out.used = to_wire(outcome.used);
  out.files = to_wire(outcome.files);
  return pack(out);
}

ReaderOutcome decode_outcome(Payload payload) {
  const auto in = unpack<reading::OutcomeT>(payload);
  ReaderOutcome outcome = from_wire(in.body);
  outcome.used = from_wire(in.used);
  outcome.files = from_wire(in.files);
  return outcome;
}

}  // namespace brickcache
