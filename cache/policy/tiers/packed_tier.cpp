#include "cache/policy/tiers/packed_tier.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <span>

namespace brickcache {
namespace {

std::uint64_t total_of(const PackedSizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0});
}

}  // namespace

std::uint64_t PackedTier::Packed::record_bytes() const {
  constexpr std::uint64_t kIndexBytes = 256;  // Its nodes in this tier's map and the pool's.
  return sizeof(Packed) + kIndexBytes + std::span(contents.bricks).size_bytes() +
         std::span(contents.shares).size_bytes() + std::span(sizes).size_bytes();
}

bool PackedTier::busy(const NodeKey& key) const {
  const auto found = blocks_.find(key);
  return found != blocks_.end() && found->second.state != State::ready;
}

void PackedTier::touch(const NodeKey& key) {
  const auto found = blocks_.find(key);
  if (found != blocks_.end() && found->second.state == State::ready) pool_.let_go(found->second);
}

void PackedTier::start(Packed& block, PackJob::Kind kind, std::uint64_t to) {
  const JobId id{next_job_++};
  jobs_.emplace(id, &block);
  outbox_.push_back(
      {id, kind, block.offset, to, block.contents.layout.bytes, block.contents.width, block.sizes});
}

void PackedTier::pack(BlockContents contents, Extent& extent, bool for_scan) {
  Packed& block = blocks_[contents.key];
  block.for_scan = for_scan;
  block.kind = Extent::Kind::packed_block;
  block.contents = std::move(contents);
  pool_.transfer(extent, block);
  ++packing_;

  start(block, PackJob::Kind::pack, block.offset);
}

const PackedBlock* PackedTier::find(const NodeKey& key) const {
  const auto found = blocks_.find(key);
  return found != blocks_.end() && found->second.state == State::ready ? &found->second : nullptr;
}

void PackedTier::begin_sending(const NodeKey& key, bool for_scan) {
  Packed& block = blocks_.at(key);
  pool_.hold(block);
  block.scanned = block.scanned && for_scan;
  block.state = State::sending;
  ++sending_;
}

void PackedTier::end_sending(const NodeKey& key) {
  Packed& block = blocks_.at(key);
  block.state = State::ready;
  pool_.let_go(block);
  --sending_;
}

const BlockContents* PackedTier::unpack(const NodeKey& key, Extent& target, bool for_scan) {
  Packed& block = blocks_.at(key);
  pool_.hold(block);
  if (!pool_.place(target, block.contents.layout.bytes, for_scan)) {
    pool_.put_back(block);
    return nullptr;
  }
  block.scanned = block.scanned && for_scan;
  block.state = State::unpacking;
  ++counters_.unpacks;
  start(block, PackJob::Kind::unpack, target.offset);
  return &block.contents;
}

void PackedTier::drop(const NodeKey& key) {
  const auto found = blocks_.find(key);
  if (found == blocks_.end()) return;
  Packed& block = found->second;
  invariant(block.state != State::sending, "a block stays while a lane reads it");
  if (block.bytes > 0) {
    --counters_.blocks;
    record_bytes_ -= block.record_bytes();
    counters_.used_bytes -= block.bytes;
    counters_.voxel_bytes -= block.contents.layout.bytes;
  }
  pool_.free(block);
  blocks_.erase(found);
}

void PackedTier::start_moves() {
  for (; !unmoved_.empty(); unmoved_.pop_front()) {
    Packed& block = *unmoved_.front();
    const std::uint64_t bytes = total_of(block.sizes);
    // A move that is under way is about to free a whole block's extent, so nothing need be evicted.
    if (moving_ > 0 && !pool_.has_gap(bytes)) return;
    if (pool_.place(block.destination, bytes, block.for_scan)) {
      block.destination.scanned = block.scanned;
      block.state = State::moving;
      ++moving_;
      start(block, PackJob::Kind::move, block.destination.offset);
    } else {
      --packing_;
      drop(NodeKey(block.contents.key));
    }
  }
}

void PackedTier::dispatch(std::vector<PackJob>& jobs) {
  std::ranges::move(outbox_, std::back_inserter(jobs));
  outbox_.clear();
}

PackedTier::Finished PackedTier::finish(JobId id, PackedSizes sizes) {
  Packed& block = *jobs_.extract(id).mapped();
  Finished finished;
  if (block.state == State::unpacking) {
    block.state = State::ready;
    pool_.let_go(block);
    finished.unpacked = block.contents.key;
  } else if (block.state == State::moving) {
    // It keeps the age that the plain block had.
    block.destination.last_use = block.last_use;
    pool_.free(block);
    pool_.transfer(block.destination, block);
    pool_.put_back(block);
    block.state = State::ready;
    block.bytes = total_of(block.sizes);
    --moving_;
    --packing_;
    ++counters_.packs;
    ++counters_.blocks;
    record_bytes_ += block.record_bytes();
    counters_.used_bytes += block.bytes;
    counters_.voxel_bytes += block.contents.layout.bytes;
  } else if (sizes.empty()) {
    --packing_;
    finished.refused = &block.contents;
    finished.extent = &block;
  } else {
    block.sizes = std::move(sizes);
    block.state = State::unmoved;
    unmoved_.push_back(&block);
  }
  start_moves();
  return finished;
}

std::size_t PackedTier::check_invariants() const {
  std::size_t extents = blocks_.size();
  std::size_t working = 0;
  std::uint64_t used_bytes = 0;
  std::size_t packing = 0;
  for (const auto& [key, block] : blocks_) {
    invariant(block.placed && block.held() == (block.state != State::ready),
              "a packed block is held for its jobs");
    extents += block.destination.placed ? 1 : 0;
    working += block.state == State::ready ? 0 : 1;
    used_bytes += block.bytes;
    packing += block.bytes == 0 ? 1 : 0;
  }
  invariant(unmoved_.empty() || moving_ > 0, "a block waits to be moved only behind another");
  invariant(working == jobs_.size() + unmoved_.size() + sending_ && used_bytes == counters_.used_bytes &&
                packing == packing_,
            "the packed totals add up");
  return extents;
}

}  // namespace brickcache
