// A view's memory on the GPU: the table that kernels read, and the record that they write.
//
// All of it changes in stream order, between frames, so no frame sees half an update. Copies go through a
// ring of pinned buffers; when the GPU is so far behind that none is free, a frame keeps the old table
// and leaves its record to the next, rather than wait.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "client/device_view.h"
#include "client/pool/pool_view.h"
#include "proto/volume.h"
#include "util/handle.h"

namespace brickcache {

class PageTable {
 public:
  struct Feedback {
    std::uint64_t frame = 0;
    float coarsening = 1;
    std::span<const std::uint8_t> used;     ///< By page id.
    std::span<const std::uint64_t> misses;  ///< Keys, and zeros.
  };

  PageTable(const PoolView& pool, const VolumeInfo& volume, BrickFormat brick, std::size_t max_pages);
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable() { pool_.drain(); }

  /// Puts the frame after the last one. False if the table cannot be updated for it.
  bool begin_frame(CUstream_st* stream);
  void update(std::span<const DeviceView::Page> pages, CUstream_st* stream);
  void install(const Preview& preview, CUstream_st* stream);
  void end_frame(std::uint64_t frame, float coarsening, CUstream_st* stream);

  const DeviceView& view() const { return view_; }

  /// The record of the next frame that has finished. It is good until `end_frame`.
  std::optional<Feedback> take_feedback();

 private:
  static constexpr std::size_t kRing = 3;

  /// The same bytes on the GPU and in pinned memory.
  struct Mirror {
    Handle<std::byte*> device;
    Handle<std::byte*> staging;
  };

  struct Turn {
    Handle<std::byte*> pages;
    Handle<std::byte*> record;
    PoolView::SharedFence done;
    std::uint64_t frame = 0;
    float coarsening = 1;
  };

  std::size_t record_bytes() const;
  Mirror mirror(std::size_t bytes) const { return {pool_.allocate(bytes), pool_.allocate_staging(bytes)}; }

  const PoolView& pool_;
  std::size_t max_pages_;
  DeviceView view_;
  Mirror levels_;
  Mirror preview_;
  Handle<std::byte*> pages_;
  Handle<std::byte*> record_;
  std::array<Turn, kRing> ring_;
  std::size_t first_busy_ = 0;
  std::size_t busy_ = 0;
  bool has_turn_ = false;
  bool started_ = false;
  PoolView::SharedFence last_frame_;
};

}  // namespace brickcache
