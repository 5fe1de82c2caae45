#include "client/link/window.h"

#include "client/interrupt_check.h"
#include "client/link/daemon_link.h"
#include "proto/byte_size.h"

namespace brickcache {

// It holds a plane of the largest brick several times.
constexpr std::size_t kPaneBytes = 2 * kMiB;

Window::Window(DaemonLink& link, const Descriptor& memory)
    : link_(link), mapping_(memory, Mapping::Access::write) {
  // Pages count against whoever touches them first, and these are not part of the daemon's budget.
  populate(mapping_.bytes());
  for (std::size_t at = 0; at + kPaneBytes <= mapping_.bytes().size(); at += kPaneBytes)
    free_panes_.push_back(at);
}

Handle<std::size_t> Window::take_pane() {
  for (;;) {
    const auto next_check = InterruptCheck::run_if_due();
    std::unique_lock lock(mutex_);
    if (!pane_came_back_.wait_until(lock, next_check, [&] { return !free_panes_.empty(); })) continue;
    const std::size_t pane = free_panes_.back();
    free_panes_.pop_back();
    return {pane, [this](std::size_t returned) {
              const std::scoped_lock inner(mutex_);
              free_panes_.push_back(returned);
              pane_came_back_.notify_one();
            }};
  }
}

void Window::gather(std::span<const PatchPiece> pieces, const PieceLayout& layout, std::byte* out) {
  if (pieces.empty()) return;
  const Handle<std::size_t> pane = take_pane();
  wire::CopyOutT message;
  message.width = static_cast<std::uint8_t>(layout.width);
  std::vector<PatchPiece> asked;
  std::size_t used_bytes = 0;
  const auto fetch = [&] {
    if (!asked.empty()) link_.ask<wire::DoneT>(message);
    for (std::size_t i = 0; i < asked.size(); ++i) {
      copy_piece(asked[i], layout, mapping_.data() + message.parts[i].window_offset(),
                 layout.span_of(asked[i]), out);
    }
    asked.clear();
    message.parts.clear();
    used_bytes = 0;
  };

  for (PatchPiece rest : pieces) {
    if (rest.slot_offset == kZeroSlotOffset) {
      copy_piece(rest, layout, nullptr, {}, out);
      continue;
    }
    const VoxelCoord span = layout.span_of(rest);
    const auto plane_bytes = static_cast<std::size_t>(span.y * span.x) * layout.width;
    while (rest.count.z > 0) {
      if (used_bytes + plane_bytes > kPaneBytes || asked.size() == kMaxCopiedParts) fetch();
      PatchPiece& part = asked.emplace_back(rest);
      const auto planes = static_cast<std::int64_t>((kPaneBytes - used_bytes) / plane_bytes);
      part.count.z = std::min(rest.count.z, ceil_div(planes, layout.step.z));
      const VoxelCoord shape = layout.span_of(part);
      message.parts.emplace_back(part.slot_offset, pane.get() + used_bytes, to_wire(part.from),
                                 to_wire(shape));
      used_bytes += static_cast<std::size_t>(shape.z) * plane_bytes;
      rest.from.z += part.count.z * layout.step.z;
      rest.to += part.count.z * layout.stride.z;
      rest.count.z -= part.count.z;
    }
  }
  fetch();
}

}  // namespace brickcache
