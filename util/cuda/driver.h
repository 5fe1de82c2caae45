// The CUDA driver, loaded at run time so that every program starts on a machine without one.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>

#include "proto/request.h"
#include "util/handle.h"

// As cudaGL.h has it, which would need OpenGL's headers.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuGraphicsGLRegisterImage(CUgraphicsResource*, unsigned, unsigned, unsigned);

// cuda.h renames these to the versions that it declares (cuMemAlloc to cuMemAlloc_v2), members and
// symbols alike, so a signature always matches the symbol that is looked up.
// clang-format off
#define BRICKCACHE_CUDA_FUNCTIONS(X)                                                                       \
  X(cuInit) X(cuGetErrorString) X(cuDriverGetVersion)                                                      \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetUuid)                                 \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)                                                 \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize)                                               \
  X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost)                            \
  X(cuMemHostRegister) X(cuMemHostUnregister)                                                              \
  X(cuMemCreate) X(cuMemRelease) X(cuMemGetAllocationGranularity)                                          \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle)                                        \
  X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess)                   \
  X(cuMemsetD8Async) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpy3DAsync)                          \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize)                                              \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize)                \
  X(cuMemcpyAsync) X(cuStreamWaitEvent)                                                                    \
  X(cuMemPoolCreate) X(cuMemPoolDestroy) X(cuMemPoolSetAttribute)                                          \
  X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) X(cuThreadExchangeStreamCaptureMode)                        \
  X(cuArray3DCreate) X(cuArrayDestroy) X(cuTexObjectCreate) X(cuTexObjectDestroy)                          \
  X(cuSurfObjectCreate) X(cuSurfObjectDestroy) X(cuGraphicsGLRegisterImage) X(cuGraphicsUnregisterResource) \
  X(cuGraphicsMapResources) X(cuGraphicsUnmapResources) X(cuGraphicsSubResourceGetMappedArray)             \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)
// clang-format on

namespace brickcache {

/// The constructor throws `device`, with the reason, if there is no usable driver.
struct CudaDriver {
  CudaDriver();

  /// Throws `device` unless `result` is success.
  void check(CUresult result, const char* action) const;

  int count() const;
  CUdevice device_at(int ordinal) const;
  DeviceInfo describe(CUdevice device) const;

  /// `cuCtxRecordEvent`, which drivers before CUDA 12.5 lack.
  CUresult (*record_context)(CUcontext, CUevent) = nullptr;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define BRICKCACHE_DECLARE(name) decltype(&::name) name = nullptr;
  BRICKCACHE_CUDA_FUNCTIONS(BRICKCACHE_DECLARE)
#undef BRICKCACHE_DECLARE
};

/// One GPU and its primary context, which is the one that the CUDA runtime uses. It must outlive the
/// handles that it makes.
class CudaDevice : public CudaDriver {
 public:
  explicit CudaDevice(int ordinal);

  /// Finds the daemon's GPU by its UUID: ordinals differ from process to process.
  explicit CudaDevice(const DeviceInfo& wanted);

  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  /// Makes the context current on this thread while it lives.
  class Scope {
   public:
    explicit Scope(const CudaDevice& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const CudaDevice& device_;
    bool pushed_;
  };

  CUmemLocation location() const;
  DeviceInfo describe() const { return CudaDriver::describe(device_); }
  int ordinal() const { return ordinal_; }

  /// Puts the event behind all the work that the context has now. An older driver has to wait for that work.
  void record_all_work(CUevent event) const;

  /// As `cuEventQuery`, but it does not spoil a graph that another thread is capturing.
  CUresult query(CUevent event) const;

  /// Runs `create(&handle)`, and later `destroy(handle)`, in this device's context.
  template <class T, class Create>
  Handle<T> make(const char* action, CUresult (*destroy)(T), Create create) const {
    const Scope scope(*this);
    T value{};
    check(create(&value), action);
    return {value, [this, destroy](T made) {
              const Scope inner(*this);
              destroy(made);
            }};
  }

  /// A stream that does not wait for the default stream.
  Handle<CUstream> make_stream() const;
  Handle<CUevent> make_event(unsigned flags) const;
  /// Kernels go into a program as a fat binary, so that it needs the driver but not the CUDA runtime.
  Handle<CUmodule> load_module(const void* fat_binary) const;
  /// Coordinates count texels, and are clamped. It gives integers as shares of their range.
  Handle<CUtexObject> make_texture(CUarray array, CUfilter_mode filter) const;
  Handle<CUdeviceptr> allocate(std::uint64_t bytes) const;
  Handle<void*> allocate_pinned(std::uint64_t bytes) const;

  /// Waits for it, and so for all that is before it in the stream.
  void copy_to_host(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) const;
  Handle<CUdeviceptr> map(CUmemGenericAllocationHandle memory, std::uint64_t bytes,
                          CUmemAccess_flags access) const;

 private:
  void retain_context();

  int ordinal_ = 0;
  CUdevice device_ = 0;
  Handle<CUcontext> context_;
};

}  // namespace brickcache
