#include "client/pool_view.h"
#include "proto/cuda_driver.h"

// NOLINTBEGIN(performance-no-int-to-ptr): the driver passes addresses as integers, and a descriptor as one.
namespace brickcache {
namespace {

class EventFence final : public PoolView::Fence {
 public:
  EventFence(const CudaDevice& cuda, CUstream stream) : cuda_(cuda), event_(cuda.make_event(0)) {
    const CudaDevice::Scope scope(cuda);
    cuda.check(cuda.cuEventRecord(event_.get(), stream), "mark a point in the stream");
  }

  // An event that reports an error proves nothing, so its leases stay until the connection closes.
  bool passed() const override {
    const CudaDevice::Scope scope(cuda_);
    return cuda_.cuEventQuery(event_.get()) == CUDA_SUCCESS;
  }

  void precede(CUstream_st* stream) const override {
    const CudaDevice::Scope scope(cuda_);
    cuda_.check(cuda_.cuStreamWaitEvent(stream, event_.get(), 0), "order a stream after the last frame");
  }

 private:
  const CudaDevice& cuda_;
  Handle<CUevent> event_;
};

template <class Address>
Handle<std::byte*> as_bytes(Handle<Address> memory) {
  auto* address = reinterpret_cast<std::byte*>(memory.get());
  return {address, [owner = std::make_shared<Handle<Address>>(std::move(memory))](std::byte* /*address*/) {}};
}

class CudaPoolView final : public PoolView {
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

  void copy_to_host(std::uint64_t offset, std::span<std::byte> out) const override {
    cuda_.copy_to_host(out.data(), pool_.get() + offset, out.size(), copies_.get());
  }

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
                "update a view");
  }

  void clear(std::byte* memory, std::size_t bytes, CUstream_st* stream) const override {
    const CudaDevice::Scope scope(cuda_);
    cuda_.check(cuda_.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(memory), 0, bytes, stream),
                "update a view");
  }

  bool drain() const noexcept override {
    const CudaDevice::Scope scope(cuda_);
    return cuda_.cuCtxSynchronize() == CUDA_SUCCESS;
  }

 private:
  CudaDevice cuda_;
  Handle<CUmemGenericAllocationHandle> memory_;
  Handle<CUdeviceptr> pool_;
  Handle<CUstream> copies_;
};

}  // namespace

std::unique_ptr<PoolView> map_cuda_pool(const Descriptor& pool, const DeviceInfo& device) {
  return std::make_unique<CudaPoolView>(pool, device);
}

}  // namespace brickcache
// NOLINTEND(performance-no-int-to-ptr)
