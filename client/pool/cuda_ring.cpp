#include "client/pool/cuda_ring.h"

#include <algorithm>
#include <set>

#include "client/interrupt_check.h"
#include "client/reading/sink.h"
#include "proto/byte_size.h"

// NOLINTBEGIN(performance-no-int-to-ptr): the driver passes addresses as integers.
namespace brickcache {
namespace {

constexpr std::size_t kPaneBytes = 2 * kMiB;
constexpr std::int64_t kMinPaneBytes = 512 << 10;  // Less would cost more in calls than in copying.
constexpr std::size_t kMaxPanes = 16;

}  // namespace

CudaRing::CudaRing(const CudaDevice& cuda, const CudaGatherer& gatherer, std::size_t threads)
    : cuda_(cuda),
      gatherer_(gatherer),
      panes_(std::min(threads + 2, kMaxPanes)),
      pinned_(cuda.allocate_pinned(panes_.size() * kPaneBytes)),
      staging_(cuda.allocate(panes_.size() * kPaneBytes)) {
  for (std::size_t offset = 0; Pane & pane : panes_) {
    pane = {static_cast<std::byte*>(pinned_.get()) + offset, staging_.get() + offset, cuda.make_stream(),
            cuda.make_event(0)};
    free_.push_back(&pane);
    offset += kPaneBytes;
  }
}

Handle<CudaRing::Pane*> CudaRing::take_pane() const {
  std::unique_lock lock(mutex_);
  pane_came_back_.wait(lock, [&] { return !free_.empty(); });
  Handle<Pane*> pane(free_.front(), [this](Pane* returned) {
    const std::scoped_lock inner(mutex_);
    free_.push_back(returned);
    pane_came_back_.notify_one();
  });
  free_.pop_front();
  lock.unlock();
  // It polls, since a wait for an event would obey no Ctrl-C.
  for (CUresult state{}; (state = cuda_.query(pane.get()->uploaded.get())) != CUDA_SUCCESS;) {
    if (state != CUDA_ERROR_NOT_READY) cuda_.check(state, "send voxels to the GPU");
    InterruptCheck::run_if_due();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  return pane;
}

void CudaRing::send_pane(const Pane& pane, std::span<const FoundPiece> pieces, const PoolView::Output& output,
                         CUevent earlier_work) const {
  std::vector<FoundPiece> staged;
  staged.reserve(pieces.size());
  std::size_t bytes = 0;
  for (FoundPiece found : pieces) {
    const VoxelCoord count = found.piece.count;
    staged.push_back({{{}, count, std::exchange(found.piece.to, 0)},
                      reinterpret_cast<const std::byte*>(pane.device + bytes),
                      {{}, count}});
    copy_piece(found, {output.layout.step, {count.y * count.x, count.x, 1}, output.layout.width},
               pane.host + bytes);
    bytes += round_up(static_cast<std::size_t>(count.product()) * output.layout.width, kPiecePaddingBytes);
  }
  const CudaDevice::Scope scope(cuda_);
  CUstream stream = pane.stream.get();
  cuda_.check(cuda_.cuMemcpyHtoDAsync(pane.device, pane.host, bytes, stream), "send voxels to the GPU");
  cuda_.check(cuda_.cuEventRecord(pane.uploaded.get(), stream), "send voxels to the GPU");
  cuda_.check(cuda_.cuStreamWaitEvent(stream, earlier_work, 0), "order a stream after earlier work");
  gatherer_.gather(staged, {VoxelCoord::all(1), output.layout.stride, output.layout.width}, output.data,
                   stream);
}

void CudaRing::send(ThreadTeam& team, std::span<const FoundPiece> pieces,
                    const PoolView::Output& output) const {
  const CudaDevice::Scope scope(cuda_);
  const Handle<CUevent> mark = cuda_.make_event(0);
  cuda_.check(cuda_.cuEventRecord(mark.get(), output.stream), "mark a point in the stream");
  std::set<CUstream> used;
  // Also after a failure: the caller may free its array once its own stream has finished.
  const auto join_streams = [&] {
    for (CUstream stream : used) {
      cuda_.check(cuda_.cuEventRecord(mark.get(), stream), "mark a point in the stream");
      cuda_.check(cuda_.cuStreamWaitEvent(output.stream, mark.get(), 0), "order a stream after earlier work");
    }
  };
  try {
    run_in_tasks(team, pieces, output.layout, kMinPaneBytes, kPaneBytes,
                 [&](std::span<const FoundPiece> some) {
                   const Handle<Pane*> pane = take_pane();
                   {
                     const std::scoped_lock lock(mutex_);
                     used.insert(pane.get()->stream.get());
                   }
                   send_pane(*pane.get(), some, output, mark.get());
                 });
  } catch (...) {
    join_streams();
    throw;
  }
  join_streams();
}

}  // namespace brickcache
// NOLINTEND(performance-no-int-to-ptr)
