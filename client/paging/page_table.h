// A view's memory on the GPU: the table that frames read, and the record that they write. Each API has a
// class that derives from this one, and moves the bytes.
//
// All of it changes in the order of the frames, between them, so no frame sees half an update. Copies go
// through a ring of buffers, a turn for each frame. When the GPU is so far behind that no turn is free, a
// frame keeps the old table and leaves its record to the next, rather than wait.
#pragma once

#include <array>

#include "client/paging/pager.h"

namespace brickcache {

class PageTable : public Pager {
 public:
  static constexpr std::size_t kTurns = 4;

  // The table starts with the settings, and two addresses that only Vulkan uses. shading/view.glsl has the
  // same.
  static constexpr std::size_t kLevelsOffset = 128;
  static constexpr std::size_t kPreviewOffset = 4096;
  static constexpr std::size_t kPagesOffset = kPreviewOffset + 274628 * sizeof(float);

  // The record starts with the misses.
  static constexpr std::size_t kUsedOffset = shading::bc_miss_places * sizeof(PageKey);
  static constexpr std::size_t kRecordBytes = kUsedOffset + 2 * (kMaxHeldBricks + 1) / 8;

 protected:
  PageTable(const Volume& volume, const Shelf& shelf);

  std::size_t table_bytes() const;

  /// The bricks that one frame may send up from host memory, and still be on time.
  static std::size_t most_uploads_of(const Volume& volume);

  /// These two make the calls below.
  void begin_frame();
  void end_frame();

  /// What is before the pages is written only once.
  virtual void write(std::size_t turn, std::size_t offset, std::span<const std::byte> bytes) = 0;
  virtual void clear_record() = 0;
  virtual void fill(std::size_t turn, std::span<const Placed> bricks) = 0;

  /// Leases that it leaves are released when this frame has finished.
  virtual void give_back(std::vector<Lease>& leases) = 0;

  /// After the frame, copies the record to the turn's buffer, and clears it.
  virtual void save_record(std::size_t turn) = 0;

  /// Null until that is done.
  virtual const std::byte* saved_record(std::size_t turn) = 0;

  shading::bc_Settings settings_{};

 private:
  struct Turn {
    std::uint64_t frame = 0;
    float coarsening = 1;
    std::vector<Lease> leases;
  };

  std::optional<Feedback> take_feedback() final;
  std::size_t returning() const final;
  std::size_t turn() const { return (first_busy_ + busy_) % kTurns; }
  void bring_up_to_date();
  void write_levels();
  void write_preview();
  void write_pages(std::span<const Page> pages);

  bool has_cells_;
  std::optional<DaemonLink::Inbox> preview_;
  std::array<Turn, kTurns> turns_;
  std::size_t first_busy_ = 0;
  std::size_t busy_ = 0;
  bool has_turn_ = false;
};

}  // namespace brickcache
