#include "client/pool_view.h"
#include "proto/cuda_driver.h"

// NOLINTBEGIN(performance-no-int-to-ptr): the driver passes addresses as integers, and a descriptor as one.
namespace brickcache {
namespace {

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
    const CudaDevice::Scope scope(cuda_);
    cuda_.check(cuda_.cuMemcpyDtoHAsync(out.data(), pool_.get() + offset, out.size(), copies_.get()),
                "copy a brick to the host");
    cuda_.check(cuda_.cuStreamSynchronize(copies_.get()), "copy a brick to the host");
  }

  Fence fence(CUstream_st* stream) const override {
    const CudaDevice::Scope scope(cuda_);
    const auto event = std::make_shared<Handle<CUevent>>(cuda_.make_event(0));
    cuda_.check(cuda_.cuEventRecord(event->get(), stream), "order a release on the stream");
    // An event that reports an error proves nothing, so its leases stay until the connection closes.
    return [this, event] {
      const CudaDevice::Scope inner(cuda_);
      return cuda_.cuEventQuery(event->get()) == CUDA_SUCCESS;
    };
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
