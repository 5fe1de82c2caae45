#include <mutex>
#include <optional>
#include <thread>

#include "client/interrupt_check.h"
#include "client/pool/cuda_gatherer.h"
#include "client/pool/cuda_ring.h"
#include "client/pool/dropped_arrays.h"
#include "client/pool/pool_view.h"
#include "client/resampling/cuda_resampler.h"
#include "proto/byte_size.h"
#include "proto/error.h"
#include "util/cuda/driver.h"

// NOLINTBEGIN(performance-no-int-to-ptr): the driver passes addresses as integers, and a descriptor as one.
namespace brickcache {
namespace {

class EventFence final : public PoolView::Fence {
 public:
  EventFence(const CudaDevice& cuda, CUstream stream) : cuda_(cuda), event_(cuda.make_event(0)) {
    const CudaDevice::Scope scope(cuda);
    cuda.check(cuda.cuEventRecord(event_.get(), stream), "mark a point in the stream");
  }

  explicit EventFence(const CudaDevice& cuda) : cuda_(cuda), event_(cuda.make_event(0)) {
    cuda.record_all_work(event_.get());
  }

  // An event that reports an error proves nothing, so its leases stay until the connection closes.
  bool passed() const override { return query() == CUDA_SUCCESS; }

  void require_reachable() const override {
    if (const CUresult result = query(); result != CUDA_ERROR_NOT_READY)
      cuda_.check(result, "wait for the GPU");
  }

  void precede(CUstream_st* stream) const override {
    const CudaDevice::Scope scope(cuda_);
    cuda_.check(cuda_.cuStreamWaitEvent(stream, event_.get(), 0), "order a stream after earlier work");
  }

 private:
  CUresult query() const { return cuda_.query(event_.get()); }

  const CudaDevice& cuda_;
  Handle<CUevent> event_;
};

template <class Address>
Handle<std::byte*> as_bytes(Handle<Address> memory) {
  auto* address = reinterpret_cast<std::byte*>(memory.get());
  return {address, [owner = std::make_shared<Handle<Address>>(std::move(memory))](std::byte* /*address*/) {}};
}

/// The driver's stream-ordered allocator, with a pool apart from the one that the program may be using.
class ResultMemory {
 public:
  explicit ResultMemory(const CudaDevice& cuda) : cuda_(cuda) {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = cuda.location();
    pool_ = cuda.make("create a memory pool", cuda.cuMemPoolDestroy,
                      [&](CUmemoryPool* pool) { return cuda.cuMemPoolCreate(pool, &properties); });
    const CudaDevice::Scope scope(cuda);
    std::uint64_t kept_bytes = kKeptBytes;
    cuda.check(cuda.cuMemPoolSetAttribute(pool_.get(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
               "set up a memory pool");
    // Or the next read, and its leases, would wait for the program's kernels in order to save memory.
    int no = 0;
    cuda.check(
        cuda.cuMemPoolSetAttribute(pool_.get(), CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &no),
        "set up a memory pool");
  }

  CUstream stream() const { return filling_.get(); }
  CUmemoryPool pool() const { return pool_.get(); }

  Handle<std::byte*> allocate(std::size_t bytes) const {
    // It polls, since a wait for an event would obey no Ctrl-C, and would make the driver trim the pool.
    for (;; std::this_thread::sleep_for(kPollPause)) {
      if (std::byte* memory = dropped_.try_allocate(bytes))
        return {memory, [this, bytes](std::byte* dropped) { drop(dropped, bytes); }};
      InterruptCheck::run_if_due();
    }
  }

 private:
  static constexpr std::size_t kKeptBytes = 512 * kMiB;
  static constexpr std::chrono::microseconds kPollPause{50};

  // Nobody tells which streams have used it.
  void drop(std::byte* memory, std::size_t bytes) const {
    try {
      dropped_.drop(memory, bytes, std::make_shared<EventFence>(cuda_));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): memory that may be in use is better lost.
    }
  }

  std::byte* take_from_pool(std::size_t bytes) const {
    const CudaDevice::Scope scope(cuda_);
    CUdeviceptr address = 0;
    const CUresult result = cuda_.cuMemAllocFromPoolAsync(&address, bytes, pool_.get(), stream());
    if (result != CUDA_SUCCESS)
      cuda_.check(result, ("allocate " + size_text(bytes) + " of GPU memory").c_str());
    return reinterpret_cast<std::byte*>(address);
  }

  void give_to_pool(std::byte* memory, CUstream in_order_of) const {
    const CudaDevice::Scope scope(cuda_);
    cuda_.cuMemFreeAsync(reinterpret_cast<CUdeviceptr>(memory), in_order_of);
  }

  PoolView::SharedFence give_to_pool_after(std::byte* memory, const PoolView::Fence& unused) const {
    unused.precede(freeing_.get());
    give_to_pool(memory, freeing_.get());
    return std::make_shared<EventFence>(cuda_, freeing_.get());
  }

  const CudaDevice& cuda_;
  Handle<CUstream> filling_ = cuda_.make_stream();
  Handle<CUstream> freeing_ = cuda_.make_stream();
  Handle<CUmemoryPool> pool_;
  mutable DroppedArrays dropped_{kKeptBytes,
                                 {.allocate = [this](std::size_t bytes) { return take_from_pool(bytes); },
                                  .free_now = [this](std::byte* memory) { give_to_pool(memory, stream()); },
                                  .free_after = std::bind_front(&ResultMemory::give_to_pool_after, this)}};
};

class CudaPoolView final : public GpuPoolView {
 public:
  CudaPoolView(const Descriptor& pool, const DeviceInfo& device)
      : cuda_(device),
        memory_(cuda_.make("import the daemon's pool", cuda_.cuMemRelease,
                           [&](CUmemGenericAllocationHandle* memory) {
                             return cuda_.cuMemImportFromShareableHandle(
                                 memory, reinterpret_cast<void*>(static_cast<std::uintptr_t>(pool.get())),
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
                           })),
        pool_(cuda_.map(memory_.get(), device.pool_bytes, CU_MEM_ACCESS_FLAGS_PROT_READ)),
        copies_(cuda_.make_stream()) {}

  // Kernels may still be reading the pool, if only its zero slot.
  ~CudaPoolView() override { drain(); }

  const void* address(std::uint64_t offset) const override {
    return reinterpret_cast<const void*>(pool_.get() + offset);
  }

  void copy_to_host(const void* from, std::span<std::byte> out) const override {
    cuda_.copy_to_host(out.data(), reinterpret_cast<CUdeviceptr>(from), out.size(), copies_.get());
  }

  int ordinal() const override { return cuda_.ordinal(); }

  void gather_slots(std::span<const SlottedPiece> pieces, std::span<const std::uint64_t> offsets,
                    BrickFormat brick, const Output& output) const override {
    made(gatherer_).gather_slots(pieces, offsets, pool_.get(), brick, output);
  }

  void gather(std::span<const FoundPiece> pieces, const Output& output) const override {
    made(gatherer_).gather(pieces, output.layout, output.data, output.stream);
  }

  void send(ThreadTeam& team, std::span<const FoundPiece> pieces, const Output& output) const override {
    made(ring_, std::cref(made(gatherer_)), team.size()).send(team, pieces, output);
  }

  void resample(std::span<const resampling::Part> parts, std::span<const resampling::Cell> table,
                std::byte* out, CUstream_st* stream) const override {
    made(resampler_, made(results_).pool()).launch(parts, table, out, stream);
  }

  Handle<std::byte*> allocate_result(std::size_t bytes) const override {
    return made(results_).allocate(bytes);
  }
  CUstream_st* result_stream() const override { return made(results_).stream(); }
  SharedFence fence_all_work() const override { return std::make_shared<EventFence>(cuda_); }

  SharedFence fence(CUstream_st* stream) const override {
    return std::make_shared<EventFence>(cuda_, stream);
  }

  Handle<std::byte*> allocate(std::size_t bytes) const override { return as_bytes(cuda_.allocate(bytes)); }
  Handle<std::byte*> allocate_staging(std::size_t bytes) const override {
    return as_bytes(cuda_.allocate_pinned(bytes));
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes, CUstream_st* stream) const override {
    const CudaDevice::Scope scope(cuda_);
    cuda_.check(cuda_.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
                                    bytes, stream),
                "send a table to the GPU");
  }

  void clear(std::byte* memory, std::size_t bytes, CUstream_st* stream) const override {
    const CudaDevice::Scope scope(cuda_);
    cuda_.check(cuda_.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(memory), 0, bytes, stream),
                "clear GPU memory");
  }

  bool drain() const noexcept override {
    const CudaDevice::Scope scope(cuda_);
    return cuda_.cuCtxSynchronize() == CUDA_SUCCESS;
  }

 private:
  /// At its first use, which a renderer never comes to.
  template <class Part, class... Arguments>
  const Part& made(std::optional<Part>& part, Arguments... arguments) const {
    const std::scoped_lock lock(making_);
    return part ? *part : part.emplace(cuda_, arguments...);
  }

  CudaDevice cuda_;
  Handle<CUmemGenericAllocationHandle> memory_;
  Handle<CUdeviceptr> pool_;
  Handle<CUstream> copies_;
  mutable std::mutex making_;
  mutable std::optional<CudaGatherer> gatherer_;
  mutable std::optional<CudaRing> ring_;
  mutable std::optional<ResultMemory> results_;
  mutable std::optional<CudaResampler> resampler_;
};

}  // namespace

std::unique_ptr<PoolView> map_cuda_pool(const Descriptor& pool, const DeviceInfo& device) {
  return std::make_unique<CudaPoolView>(pool, device);
}

}  // namespace brickcache
// NOLINTEND(performance-no-int-to-ptr)
