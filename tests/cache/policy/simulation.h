// The scheduler in a world of its own: real bytes in tiny pools, with readers and lanes that finish when
// the test says so. It checks the scheduler's every output against a simple model: a brick is its part
// of the volume, and a request has one answer.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "cache/model/derive_job.h"
#include "cache/model/read_job.h"
#include "cache/model/upload.h"
#include "cache/policy/scheduler.h"
#include "tests/support/dense_volume.h"

namespace brickcache::test {

/// Bricks of 4, with `slabs` slabs and room for `blocks` blocks of eight of the widest bricks.
MemoryPlan tiny_plan(int ghost, std::uint64_t slabs, std::uint64_t blocks, std::uint64_t tile_kibibytes = 16);

MemoryPlan with_device_decoding(MemoryPlan plan, std::uint64_t tile_kibibytes = 64);

inline constexpr std::byte kPoison{0xdd};

inline bool is_zero(std::span<const std::byte> bytes) {
  return std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes);
}

void poison(std::vector<std::byte>& memory, std::uint64_t offset, std::uint64_t bytes);

class Simulation {
 public:
  struct Contents {
    DenseVolume volume;
    VoxelBox damage;  ///< Reading these voxels always fails.
    SharedLevel level;
  };

  struct Submitted {
    ClientId client;
    std::size_t contents;
    BatchOrder order;
    std::map<std::uint32_t, Answer> answers;
    bool cancelled = false;

    bool done() const { return answers.size() == size(); }
    std::size_t size() const { return order.wants.size() + order.boxes.size(); }
  };

  struct Held {
    ClientId client;
    std::size_t contents;
    BrickCoord brick;
    std::uint64_t offset;
    std::vector<Held> others{};  ///< Under the same id.
  };

  /// A place in the arena that a client has been told of. It may read there for ever, under the seal.
  struct Borrowed {
    ClientId client;
    LoanId loan;  ///< None once it is returned.
    TimePoint lent;
    SealChange place;
    VoxelBox array;
    VoxelBox box;
    Voxels expected;
  };

  enum class Fault : std::uint8_t { none, error, crash };

  explicit Simulation(const MemoryPlan& memory_plan);

  std::size_t add_volume(const TestVolume& volume, std::optional<VoxelCoord> tile,
                         const VoxelBox& damage = {}, std::uint64_t large_job_bytes = 0);

  /// A level derived from another. Returns its index among the volumes.
  std::size_t add_coarser(std::size_t finer, VoxelCoord factor);

  // Events. Each is followed by `advance`, and by a check of all invariants.
  BatchId submit(ClientId client, std::size_t volume, BatchOrder order);
  void cancel(BatchId id, std::span<const std::uint32_t> indices = {});
  void look_up(ClientId client, const std::vector<std::pair<std::size_t, BrickBox>>& boxes);
  void release(LeaseId id);
  void give_back(std::size_t index);
  void read_again(std::size_t index);
  void disconnect(ClientId client);
  void finish_read(std::size_t index, Fault fault = Fault::none);
  void finish_upload(std::size_t index, Fault fault = Fault::none);
  void finish_decode(std::size_t index, Fault fault = Fault::none);
  void finish_derive(std::size_t index, Fault fault = Fault::none);
  void wait(std::chrono::milliseconds time);
  void advance();

  /// Finishes all work, oldest first.
  void settle();

  MemoryPlan plan;
  Scheduler scheduler;
  TimePoint now{};
  std::vector<Contents> volumes;
  std::map<BatchId, Submitted> batches;
  std::map<LeaseId, Held> leases;
  std::vector<Borrowed> borrowed;
  std::vector<ReadJob> reads;
  std::vector<Upload> uploads;
  std::vector<DeriveJob> derives;
  std::vector<DecodeJob> decodes;
  std::uint32_t packed_percent = 45;  ///< Of its size, that a tile takes when it is stored.
  std::set<std::pair<LevelId, NodeId>> cache_folder;
  bool chunks_were_lost = false;
  std::map<std::string, std::uint64_t> seen;  ///< How often each kind of event was checked.

 private:
  void begin_read(ReadJob job);
  void begin_upload(Upload upload);
  void receive(const Reply& reply);
  void check_answer(const Submitted& batch, const Answer& answer);
  void check_error(const Submitted& batch, const Answer& answer, bool touches_damage) const;
  void check_loan(const Submitted& batch, const Answer& answer);
  void check_borrowed(const Borrowed& place);
  std::uint64_t& seal_at(std::uint64_t offset) { return seals_.at(offset / plan.seal_span_bytes()); }
  void check_voxels(const Held& held) const;
  ReadResult pack(const ReadJob& job);

  /// Nothing if it is damaged.
  std::optional<Voxels> unpacked(const PackedPlace& place, std::size_t bytes) const;
  void begin_decode(DecodeJob job);
  Voxels brick_from(const TiledBrick& brick) const;
  const Contents& contents_of(const ReadJob& job) const;

  std::vector<std::byte> arena_;
  std::vector<std::uint64_t> seals_;
  std::vector<std::byte> pool_;
  std::vector<std::optional<Voxels>> packed_;  // A packed tile is its number here, over and over.
  std::uint64_t next_batch_ = 1;
};

}  // namespace brickcache::test
