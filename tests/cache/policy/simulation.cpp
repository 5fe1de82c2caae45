#include "tests/cache/policy/simulation.h"

#include <fmt/format.h>

#include <algorithm>

#include "cache/model/packed_format.h"
#include "cache/reader/paste.h"
#include "proto/byte_size.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

SharedError damaged() {
  return std::make_shared<Error>(ErrorCode::unreadable, "damaged");
}

SharedError lost() {
  return std::make_shared<Error>(ErrorCode::not_found, "lost");
}

}  // namespace

void poison(std::vector<std::byte>& memory, std::uint64_t offset, std::uint64_t bytes) {
  ASSERT_LE(offset + bytes, memory.size());
  std::ranges::fill(std::span(memory).subspan(offset, bytes), kPoison);
}

MemoryPlan tiny_plan(int ghost, std::uint64_t slabs, std::uint64_t blocks, std::uint64_t tile_kibibytes) {
  MemoryPlan plan;
  plan.brick = {4, ghost};
  plan.slots = {round_up(plan.brick.voxels(), kAlignmentBytes), 8, slabs};
  plan.quota_bytes = slabs * plan.slots.slab_bytes() / 2;
  plan.staging_bytes = round_up(8 * BrickFormat{8, ghost}.voxels(), kAlignmentBytes);
  plan.pool = {0, plan.staging_bytes * ((blocks + 1) / 2), std::min<std::uint64_t>(blocks, 2)};
  plan.passage = {plan.pool.bytes(), tile_kibibytes * kKiB, 1};
  plan.packed_record_bytes = 24 * kKiB;
  plan.readers = 3;
  plan.max_zero_nodes = 16;
  return plan;
}

MemoryPlan with_device_decoding(MemoryPlan plan, std::uint64_t tile_kibibytes) {
  plan.work_bytes = 16 * kKiB;
  plan.device_tiles = {plan.staging_offset(kLanes), tile_kibibytes * kKiB, 1};
  plan.min_stream_bytes = 1;
  return plan;
}

Simulation::Simulation(const MemoryPlan& memory_plan)
    : plan(memory_plan),
      scheduler(plan),
      arena_(plan.arena_bytes(), kPoison),
      seals_((plan.arena_bytes() - plan.seals_offset()) / sizeof(std::uint64_t)),
      pool_(plan.work_offset(kLanes)) {}

std::size_t Simulation::add_volume(const TestVolume& volume, std::optional<VoxelCoord> tile,
                                   const VoxelBox& damage, std::uint64_t large_job_bytes) {
  const LevelLayout layout(plan.brick, volume.shape, width_of(volume.type), 1, tile, large_job_bytes);
  volumes.push_back(
      {volume, damage, std::make_shared<Level>(LevelId{volumes.size()}, layout, plan.max_zero_nodes)});
  volumes.back().level->type = volume.type;
  return volumes.size() - 1;
}

std::size_t Simulation::add_coarser(std::size_t finer, VoxelCoord factor) {
  const Contents& below = volumes[finer];
  DenseVolume coarse = below.volume.coarser(factor, true);
  const LevelLayout layout(plan.brick, coarse.shape, width_of(coarse.type), 1,
                           VoxelCoord::all(plan.brick.size));
  const SharedLevel level = derive_level(LevelId{volumes.size()}, below.level, factor, layout, 1000);
  if (auto& derived = level->derived) derived->lookahead_bricks = 24;
  // A chunk fails with any of its children.
  const BrickBox failed =
      (below.level->derived ? plan.brick.covering(below.damage) : plan.brick.touching(below.damage)) &
      below.level->cores();
  const Grid<BrickUnit, BrickUnit> parents{BrickCoord::per_axis([&](int i) { return factor[i]; })};
  const VoxelBox damage = plan.brick.core(parents.cells_touching(failed)) & coarse.box();
  volumes.push_back({std::move(coarse), damage, level});
  return volumes.size() - 1;
}

void Simulation::finish_derive(std::size_t index, Fault fault) {
  const DeriveJob job = std::move(derives[index]);
  derives.erase(derives.begin() + static_cast<std::ptrdiff_t>(index));
  const std::pair chunk(job.level->id, NodeId::of_brick(job.chunk));
  const auto& derived = job.level->derived;
  if (!derived) FAIL() << "the level is stored";
  const LevelId finer_id = derived->finer->id;
  const DenseVolume& finer = volumes[static_cast<std::size_t>(finer_id)].volume;
  DeriveResult result;
  if (fault != Fault::none) result.error = std::make_shared<Error>(ErrorCode::system, "fault");
  for (const DeriveInput& input : job.inputs) {
    const VoxelBox core = plan.brick.core(input.chunk) & finer.box();
    Voxels got = Voxels(static_cast<std::size_t>(core.count()) * width_of(finer.type));
    if (input.from == DeriveInput::From::store) {
      if (!cache_folder.contains({finer_id, NodeId::of_brick(input.chunk)})) result.error = lost();
      continue;
    }
    if (input.from == DeriveInput::From::block) {
      copy_voxels({&arena_[input.block.offset], input.block.box, width_of(finer.type)},
                  {got.data(), core, width_of(finer.type)}, core);
      EXPECT_EQ(input.range, finer.range(plan.brick.extent(input.chunk)));
    }
    EXPECT_TRUE(same_bytes(got, finer.voxels(core))) << "a child is what it is said to be";
  }
  if (!result.error && !job.inputs.empty()) cache_folder.insert(chunk);
  result.stored = cache_folder.contains(chunk);
  scheduler.finish_derive(job.id, result);
  advance();
}

BatchId Simulation::submit(ClientId client, std::size_t volume, BatchOrder order) {
  const BatchId id{next_batch_++};
  order.levels = {volumes[volume].level};
  batches.emplace(id, Submitted{client, volume, order, {}});
  scheduler.submit(client, id, std::move(order));
  advance();
  return id;
}

void Simulation::cancel(BatchId id, std::span<const std::uint32_t> indices) {
  Submitted& batch = batches.at(id);
  batch.cancelled = true;
  scheduler.cancel(batch.client, id, indices);
  advance();
  EXPECT_TRUE(indices.empty() ? batch.done() : batch.answers.contains(indices[0]))
      << "a cancel is answered at once";
}

void Simulation::look_up(ClientId client, const std::vector<std::pair<std::size_t, BrickBox>>& boxes) {
  std::vector<LookUps::Wanted> wanted;
  wanted.reserve(boxes.size());
  for (const auto& [volume, box] : boxes) wanted.push_back({volumes[volume].level.get(), box});
  const LookUps::Found found = scheduler.look_up(client, wanted);
  std::map<std::uint64_t, Held> slots;
  for (auto offset = found.offsets.begin(); const auto& [volume, box] : boxes) {
    box.for_each([&, contents = volume](BrickCoord at) {
      const Held held{client, contents, at, *offset++};
      ++seen[held.offset == kNotInSlot ? "look-ups passed over" : "look-ups granted"];
      if (held.offset != kNotInSlot) check_voxels(held);
      if (held.offset != kNotInSlot && held.offset != kZeroSlotOffset) slots.emplace(held.offset, held);
    });
  }

  EXPECT_EQ(slots.empty(), found.lease == LeaseId::none);
  for (const auto& [offset, held] : slots) {
    if (const auto [first, is_new] = leases.emplace(found.lease, held); !is_new)
      first->second.others.push_back(held);
  }
  advance();
}

void Simulation::release(LeaseId id) {
  const Held held = leases.extract(id).mapped();
  check_voxels(held);
  const auto bits = static_cast<std::uint64_t>(id);
  EXPECT_EQ(scheduler.release(held.client, {&bits, 1}), 0U);
  EXPECT_EQ(scheduler.release(held.client, {&bits, 1}), 1U) << "a second release is refused";
  advance();
}

void Simulation::give_back(std::size_t index) {
  Borrowed& place = borrowed[index];
  check_borrowed(place);
  const auto bits = static_cast<std::uint64_t>(std::exchange(place.loan, LoanId::none));
  scheduler.take_back(place.client, {&bits, 1}, {});
  advance();
}

void Simulation::read_again(std::size_t index) {
  const Borrowed& place = borrowed[index];
  check_borrowed(place);
  scheduler.take_back(place.client, {}, {&place.place, 1});
  advance();
}

void Simulation::disconnect(ClientId client) {
  std::erase_if(borrowed, [&](const Borrowed& place) { return place.client == client; });
  for (auto& [id, batch] : batches) batch.cancelled = batch.cancelled || batch.client == client;
  std::erase_if(leases, [&](const auto& lease) { return lease.second.client == client; });
  scheduler.remove_client(client);
  advance();
}

void Simulation::wait(std::chrono::milliseconds time) {
  now += time;
  advance();
}

void Simulation::settle() {
  while (!reads.empty() || !uploads.empty() || !derives.empty() || !decodes.empty()) {
    if (!decodes.empty()) finish_decode(0);
    if (!derives.empty()) finish_derive(0);
    if (!reads.empty()) finish_read(0);
    if (!uploads.empty()) finish_upload(0);
  }
}

void Simulation::advance() {
  for (bool more = true; more;) {
    Work work = scheduler.advance(now);
    scheduler.check_invariants();
    for (const SealChange& change : work.seals) seal_at(change.offset) = change.seal;
    for (const Reply& reply : work.replies) receive(reply);
    for (ReadJob& job : work.reads) begin_read(std::move(job));
    for (Upload& upload : work.uploads) begin_upload(std::move(upload));
    std::ranges::move(work.derives, std::back_inserter(derives));
    for (DecodeJob& job : work.decodes) begin_decode(std::move(job));
    more = work.more;
  }
  std::size_t held_slots = 0;
  for (const auto& [id, held] : leases) held_slots += 1 + held.others.size();
  EXPECT_EQ(scheduler.counters().leases, held_slots);
  EXPECT_EQ(scheduler.counters().loans, borrowed.size() - static_cast<std::size_t>(std::ranges::count(
                                                              borrowed, LoanId::none, &Borrowed::loan)));
  EXPECT_GT(scheduler.next_deadline().value_or(TimePoint::max()), now) << "nothing outlives its deadline";
}

const Simulation::Contents& Simulation::contents_of(const ReadJob& job) const {
  return volumes[static_cast<std::size_t>(job.level->id)];
}

// Work may write at any time between its start and its end, so it spoils its targets at the start and
// fills them at the end.
void Simulation::begin_read(ReadJob job) {
  const std::size_t width = job.level->layout.width();
  poison(arena_, job.workspace.offset, job.workspace.bytes);
  seen["large chunks"] += job.workspace.bytes > 0 && !job.pack ? 1 : 0;
  for (const TileStep& step : job.steps) {
    if (step.decode && !job.pack)
      poison(arena_, step.offset, static_cast<std::size_t>(step.box.count()) * width);
    for (const BlockPlace& block : step.blocks) {
      (block.box & step.box).for_each([&](VoxelCoord at) {
        poison(arena_, block.offset + block.box.index_of(at) * width, width);
      });
    }
  }
  reads.push_back(std::move(job));
}

void Simulation::finish_read(std::size_t index, Fault fault) {
  const ReadJob job = std::move(reads[index]);
  reads.erase(reads.begin() + static_cast<std::ptrdiff_t>(index));
  const Contents& contents = contents_of(job);
  const std::size_t width = job.level->layout.width();
  poison(arena_, job.workspace.offset, job.workspace.bytes);
  ReadResult result;
  if (fault != Fault::none)
    result = {{}, std::make_shared<Error>(ErrorCode::system, "fault"), fault == Fault::crash};
  if (job.pack && fault == Fault::none) result = pack(job);
  for (const TileStep& step : fault == Fault::none && !job.pack ? job.steps : std::vector<TileStep>()) {
    StepResult& outcome = result.steps.emplace_back();
    const VoxelView tile{&arena_[step.offset], step.box, width};
    if (job.level->derived &&
        !cache_folder.contains({job.level->id, NodeId::of_brick(plan.brick.covering(step.box).lo)})) {
      outcome.damage.push_back({step.box, lost()});
      continue;
    }
    if (step.decode) {
      const std::optional<Voxels> kept = step.packed ? unpacked(*step.packed, tile.bytes()) : std::nullopt;
      std::ranges::copy(kept ? *kept : contents.volume.voxels(step.box), tile.data);
      const VoxelBox hole = contents.damage & step.box;
      zero_voxels(tile, hole);
      if (!hole.empty()) outcome.damage.push_back({hole, damaged()});
      outcome.zero = step.blocks.empty() && is_zero(std::span(tile.data, tile.bytes()));
    }
    for (const BlockPlace& block : step.blocks) {
      outcome.bricks.push_back(paste(tile.as_const(), {&arena_[block.offset], block.box, width},
                                     contents.volume.box(), plan.brick, contents.volume.type));
    }
    if (!step.keep) poison(arena_, step.offset, tile.bytes());
  }
  scheduler.finish_read(job.id, std::move(result), now);
  advance();
}

void Simulation::begin_upload(Upload upload) {
  EXPECT_EQ(std::ranges::count(uploads, upload.lane, &Upload::lane), 0) << "a lane has one upload";
  EXPECT_TRUE(!upload.whole_block || scheduler.counters().interactive_clients == 0)
      << "no kernel runs while a client draws";
  for (const BrickCopy& copy : upload.copies) {
    poison(pool_, copy.slot_offset, plan.brick.voxels() * upload.width);
    if (upload.whole_block) {
      EXPECT_EQ(copy.block_offset, upload.copies.front().block_offset);
    }
  }
  for (const TiledBrick& brick : upload.from_tiles)
    poison(pool_, brick.slot_offset, plan.brick.voxels() * upload.width);
  uploads.push_back(std::move(upload));
}

void Simulation::finish_upload(std::size_t index, Fault fault) {
  const Upload upload = std::move(uploads[index]);
  uploads.erase(uploads.begin() + static_cast<std::ptrdiff_t>(index));
  for (const BrickCopy& copy : upload.copies) {
    const VoxelBox brick{copy.origin, copy.origin + VoxelCoord::all(plan.brick.edge())};
    copy_voxels({&arena_[copy.block_offset], {{}, copy.block_shape}, upload.width},
                {&pool_[copy.slot_offset], brick, upload.width}, brick);
    if (fault != Fault::none) poison(pool_, copy.slot_offset, plan.brick.voxels());
  }
  for (const TiledBrick& brick : upload.from_tiles) {
    if (fault == Fault::none) std::ranges::copy(brick_from(brick), &pool_[brick.slot_offset]);
  }
  scheduler.finish_upload(
      upload.lane, fault == Fault::none ? nullptr : std::make_shared<Error>(ErrorCode::system, "fault"));
  advance();
}

void Simulation::receive(const Reply& reply) {
  Submitted& batch = batches.at(reply.batch);
  EXPECT_EQ(reply.client, batch.client);
  for (const Answer& answer : reply.answers) {
    EXPECT_TRUE(batch.answers.emplace(answer.index, answer).second) << "a request has one answer";
    batch.order.boxes.empty() ? check_answer(batch, answer) : check_loan(batch, answer);
  }
  if (batch.order.all_or_nothing) {
    const auto failed =
        std::ranges::count_if(reply.answers, [](const Answer& answer) { return bool(answer.error); });
    EXPECT_TRUE(batch.done() && (failed == 0 || failed == std::ssize(reply.answers))) << "all or nothing";
  }
}

void Simulation::check_error(const Submitted& batch, const Answer& answer, bool touches_damage) const {
  const ErrorCode code = answer.error->code();
  EXPECT_TRUE(code == ErrorCode::system || (code == ErrorCode::no_room && !batch.order.wait_for_slots) ||
              (code == ErrorCode::not_found && chunks_were_lost) ||
              (code == ErrorCode::cancelled && batch.cancelled) ||
              (code == ErrorCode::timed_out && batch.order.deadline <= now) ||
              (code == ErrorCode::unreadable && (touches_damage || batch.order.all_or_nothing)) ||
              (code == ErrorCode::over_limit && batch.order.all_or_nothing))
      << "no cause for: " << answer.error->what();
}

void Simulation::check_loan(const Submitted& batch, const Answer& answer) {
  const Contents& contents = volumes[batch.contents];
  const VoxelBox& box = batch.order.boxes.at(answer.index);
  // A brick in a block is whole or has failed, with its ghost layer.
  const VoxelBox reach = batch.order.tile ? box : plan.brick.extent(plan.brick.covering(box).lo);
  if (answer.error) return check_error(batch, answer, !(reach & contents.damage).empty());
  if (!answer.loan) FAIL() << "a box is answered with a loan";
  if (answer.skipped) {
    EXPECT_TRUE(batch.order.tile) << "blocks are the last resort";
    ++seen["boxes found in blocks"];
    return;
  }
  EXPECT_TRUE((box & contents.damage).empty() || (answer.zero && contents.level->derived))
      << "damage is an error";
  Voxels expected = contents.volume.voxels(box);
  if (answer.zero) {
    EXPECT_TRUE(is_zero(expected));
    EXPECT_EQ(answer.loan->id, LoanId::none);
    ++seen["zero boxes"];
    return;
  }
  EXPECT_EQ(answer.loan->array & box, box);
  EXPECT_EQ(answer.loan->damaged, batch.order.tile && !(answer.loan->array & contents.damage).empty());
  const bool on_device = answer.offset >= plan.first_device_place();
  EXPECT_TRUE(!on_device || batch.order.for_device);
  ++seen[on_device ? "loans on the device" : batch.order.tile ? "loans of tiles" : "loans of blocks"];
  check_borrowed(borrowed.emplace_back(Borrowed{batch.client,
                                                answer.loan->id,
                                                now,
                                                {answer.offset, answer.loan->seal},
                                                answer.loan->array,
                                                box,
                                                std::move(expected)}));
}

void Simulation::check_borrowed(const Borrowed& place) {
  if (seal_at(place.place.offset) != place.place.seal) {
    EXPECT_TRUE(place.loan == LoanId::none || now >= place.lent + kLoanTerm) << "a loan holds for its term";
    ++seen[place.loan == LoanId::none ? "broken seals" : "overdue loans"];
    return;
  }
  const std::size_t width = place.expected.size() / static_cast<std::size_t>(place.box.count());
  Voxels got(place.expected.size());
  const std::uint64_t offset = place.place.offset;
  const std::byte* array = offset < plan.first_device_place()
                               ? &arena_[offset]
                               : &pool_[offset - plan.first_device_place() + plan.device_tiles.offset];
  copy_voxels({array, place.array, width}, {got.data(), place.box, width}, place.box);
  EXPECT_TRUE(same_bytes(got, place.expected)) << "what lies under a whole seal is right";
}

void Simulation::check_answer(const Submitted& batch, const Answer& answer) {
  const Contents& contents = volumes[batch.contents];
  const BrickCoord brick = batch.order.wants.at(answer.index).node.coord();
  const VoxelBox extent = plan.brick.extent(brick);
  const bool touches_damage = !(extent & contents.damage).empty();
  if (answer.error) return check_error(batch, answer, touches_damage);
  if (batch.order.opportunistic) {
    ++seen[answer.skipped ? "promotions passed over" : "promotions granted"];
    if (answer.skipped) return;
  }
  // A derived chunk fails as a whole, but a brick at its edge may be known to have only zeros below it.
  const auto& derived = contents.level->derived;
  const bool clear_below =
      derived && answer.zero &&
      (plan.brick.touching(volumes[static_cast<std::size_t>(derived->stored->id)].damage) &
       contents.level->footprint(extent))
          .empty();
  // What is only stocked is not decoded, so nothing need be known of it.
  if (batch.order.target == Target::host && batch.order.bulk &&
      batch.order.wants[answer.index].priority <= kPreloadPriority &&
      contents.level->stocked_packed.value_or(false) && !batch.order.visible && !answer.zero) {
    ++seen["stocked bricks"];
    return;
  }
  EXPECT_FALSE(touches_damage && !clear_below) << "damage is an error";
  const Voxels expected = contents.volume.voxels(extent);
  EXPECT_EQ(answer.zero, is_zero(expected));
  const ValueRange range = contents.volume.range(extent);
  EXPECT_TRUE(answer.range == range || answer.range == ValueRange::all() || answer.zero)
      << "a range is exact or unknown";
  EXPECT_TRUE(!answer.skipped || !batch.order.visible.value_or(ValueRange::all()).overlaps(range))
      << "nothing visible is skipped";
  const bool leased = batch.order.target == Target::lease && !answer.skipped;
  EXPECT_EQ(answer.lease != LeaseId::none, leased && !answer.zero);
  if (!leased) return;
  const Held held{batch.client, batch.contents, brick, answer.offset};
  check_voxels(held);
  if (answer.lease != LeaseId::none) {
    EXPECT_TRUE(leases.emplace(answer.lease, held).second) << "lease ids are distinct";
  }
}

void Simulation::check_voxels(const Held& held) const {
  for (const Held& other : held.others) check_voxels(other);
  const Voxels expected = volumes[held.contents].volume.voxels(plan.brick.extent(held.brick));
  EXPECT_TRUE(same_bytes(std::span(pool_).subspan(held.offset, expected.size()), expected))
      << to_string(held.brick);
}

}  // namespace brickcache::test
