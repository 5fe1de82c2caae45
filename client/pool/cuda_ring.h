// Takes pieces from the daemon's host memory to a GPU array, through a little pinned memory.
//
// A thread packs some pieces densely into a pane. The pane goes up in one copy, and a kernel puts its pieces
// in their places. Each pane has a stream, so the link stays busy while kernels run.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "client/pool/cuda_gatherer.h"
#include "client/pool/pool_view.h"

namespace brickcache {

class CudaRing {
 public:
  CudaRing(const CudaDevice& cuda, const CudaGatherer& gatherer, std::size_t threads);

  void send(ThreadTeam& team, std::span<const FoundPiece> pieces, const PoolView::Output& output) const;

 private:
  struct Pane {
    std::byte* host = nullptr;
    CUdeviceptr device = 0;
    Handle<CUstream> stream;
    Handle<CUevent> uploaded;
  };

  /// The one that has been free longest, once its last copy has left its pinned memory.
  Handle<Pane*> take_pane() const;
  void send_pane(const Pane& pane, std::span<const FoundPiece> pieces, const PoolView::Output& output,
                 CUevent earlier_work) const;

  const CudaDevice& cuda_;
  const CudaGatherer& gatherer_;
  std::vector<Pane> panes_;
  Handle<void*> pinned_;
  Handle<CUdeviceptr> staging_;
  mutable std::mutex mutex_;
  mutable std::condition_variable pane_came_back_;
  mutable std::deque<Pane*> free_;
};

}  // namespace brickcache
